"""The example driver keeps to its grant, through a hold and a restart of the server."""

import os
import subprocess
import sys

from support import Server

from lib.tap import ROOT, equal, main, test, wait_for


@test
def the_example_runs_every_command_within_its_grant():
    with Server("capacity = { cpu = 2 }") as server:
        folder = server.folder
        command = "touch {0}.began; while [ ! -e go ] && [ -e damper.lua ]; do sleep 0.02; done\n"
        server.write("commands", "".join(command.format(number) for number in range(5)))
        env = os.environ | {"DAMPER_URL": server.url, "DAMPER_TOKEN": server.token, "no_proxy": "*"}
        words = [sys.executable, ROOT / "examples/driver.py", "run"]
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


main()
