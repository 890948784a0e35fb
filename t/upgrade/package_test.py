"""The previous release's package is upgraded by CHANGELOG.md's commands, under a Spark job."""

import contextlib
import shutil
import subprocess
from pathlib import Path

from machine import main_on_machine, need_machine
from support import CHANGELOG, JOB, PREVIOUS, block, need_previous_release, upgrading

from lib.lua import config_of
from lib.server import FEATURES, PROFILE, Client
from lib.spark import Spark, launch_options
from lib.tap import ROOT, contains, equal, test, wait_for

CONFIG = Path("/etc/damper/damper.lua")
TOKEN_FILE = Path("/var/lib/damper/admin.token")
PORT = 7411  # in the machine's own network
FIELDS = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}


def run(script, folder=ROOT):
    """Whoever types it answers yes to apt."""
    command = ["bash", "-ec", f"exec 2>&1\n{script}"]
    done = subprocess.run(command, cwd=folder, input="y\n", stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, f"{script}: {done.stdout}\n{journal()}"
    return done.stdout


def journal():
    return subprocess.check_output(["journalctl", "--unit=damper", "--output=cat"], text=True)


def await_ready():
    def is_ready():
        with contextlib.suppress(ConnectionError):
            return Client(PORT).request("GET", "/readyz").status == 200
        assert "Failed" not in journal(), journal()
        return False

    wait_for("the service", is_ready)
    return Client(PORT, TOKEN_FILE.read_text().strip())


def install_previous_release():
    """As its docs/install.md says. Returns the admin's client."""
    run("sudo apt install ./build/damper_*.deb", PREVIOUS)
    allocators = {"process": launch_options(), "external": {}}
    settings = config_of(allocators=allocators, capacity={"cpu": 16}, driver_timeout="1h")
    CONFIG.write_text(CONFIG.read_text().partition("allocators = {\n")[0] + settings + "\n}\n")
    run(block(PREVIOUS / "docs/install.md", "systemctl enable").splitlines()[0])
    return await_ready()


def check_the_way_back(ended):
    shutil.copy(*PREVIOUS.glob("build/*.deb"), ROOT)
    run(block(CHANGELOG, "--allow-downgrades"))
    admin = await_ready()
    equal(admin.get("/healthz")["version"], "0.1.0")
    equal(admin.app("ended"), ended)
    admin.wait_app("held", state="held", live=0)
    admin.wait_app("overridden", override=2, live=2)


@test
def apt_upgrades_it_under_a_spark_job_nothing_is_lost_and_there_is_a_way_back():
    need_previous_release()
    need_machine()
    admin = install_previous_release()
    conf = JOB | {"spark.jars": run("damper connector").strip()}  # the upgrade replaces this file
    conf["spark.local.dir"] = None  # the driver would make it, and executors are another user's
    spark = Spark(f"http://127.0.0.1:{PORT}", TOKEN_FILE, conf)
    with upgrading(admin, spark, FIELDS, user="damper"):
        ended = admin.app("ended")
        contains(run(block(CHANGELOG, "cpack")), "overridden")

    equal(run("systemctl show damper --property=NRestarts --value").strip(), "0")
    run("sudo systemctl reload damper")
    equal([line for line in journal().splitlines() if " error " in line], [])
    check_the_way_back(ended)


main_on_machine()
