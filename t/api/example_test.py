"""The example driver keeps to its grant, through a hold and a restart of the server."""

import os
import subprocess
import sys

from support import Server

from lib.certificate import make_certificate, own_address
from lib.tap import ROOT, equal, main, test, wait_for


@test
def the_example_runs_every_command_within_its_grant():
    with Server("capacity = { cpu = 2 }") as server:
        folder = server.folder
        command = "touch {0}.began; while [ ! -e go ] && [ -e damper.lua ]; do sleep 0.02; done\n"
        server.write("commands", "".join(command.format(number) for number in range(5)))
        env = os.environ | {"DAMPER_URL": f"127.0.0.1:{server.port}", "DAMPER_TOKEN": server.token}
        words = [sys.executable, ROOT / "docs/driver.py", "run"]
        with (folder / "commands").open() as commands:
            driver = subprocess.Popen(words, stdin=commands, cwd=folder, env=env)
        try:
            wait_for("the app", server.apps)
            server.wait_app("run", requested=5, running=2)
            server.hold("run")
            server.restart()
            (folder / "go").touch()
            server.wait_app("run", state="held", requested=3)
            equal(len(list(folder.glob("*.began"))), 2)
            server.resume("run")
            equal(driver.wait(60), 0)
        finally:
            driver.kill()
        equal(len(list(folder.glob("*.began"))), 5)
        equal(server.app("run")["state"], "finished")


@test
def beyond_loopback_a_bare_address_means_https():
    host = own_address()
    own = make_certificate(host)
    config = "capacity = { cpu = 2 }, tls = { cert_file = 'tls.crt', key_file = 'tls.key' }"
    files = {"tls.crt": own.cert, "tls.key": own.key}
    with Server(config, files, env={"POD_IP": host}, host="0.0.0.0", tls=own.trust) as server:
        env = os.environ | {
            "DAMPER_URL": f"{host}:{server.port}",
            "DAMPER_TOKEN": server.token,
            "DAMPER_CA_FILE": str(server.folder / "tls.crt"),
            "no_proxy": "*",
        }
        words = [sys.executable, ROOT / "docs/driver.py", "run"]
        subprocess.run(words, input=b"true\n", env=env, check=True, timeout=60)
        equal(server.app("run")["state"], "finished")


main()
