"""The systemd unit's own commands, with this test in systemd's place at NOTIFY_SOCKET."""

import contextlib
import re
import shlex
import socket

from lib.cli import Shell
from lib.server import Server
from lib.tap import ROOT, contains, equal, main, test

UNIT = (ROOT / "conf/systemd/damper.service").read_text()


class Service(Server):
    def __init__(self, config=""):
        super().__init__(config)
        self.manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.manager.bind(str(self.folder / "notify"))
        self.manager.settimeout(60)
        self.env = {"NOTIFY_SOCKET": str(self.folder / "notify")}

    def __exit__(self, *failure):
        self.manager.close()
        super().__exit__(*failure)

    def words(self, key):
        line = re.search(rf"^{key}=damper (.*)", UNIT, re.M)[1]
        return shlex.split(re.sub("/(etc|run)/damper", str(self.folder), line))

    def command(self):
        return super().command() + self.words("ExecStart")[1:]

    def await_notice(self, part):
        while part not in (notice := self.manager.recv(4096).decode()):
            continue
        return notice

    def notices(self):
        self.manager.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                yield self.manager.recv(4096).decode()


@test
def it_reports_readiness_and_a_reload_fails_with_its_cause():
    contains(UNIT, "\nType=notify\n")
    with Service() as service:
        revision = service.get("/readyz")["revision"]
        equal(service.await_notice("READY=1"), f"READY=1\nSTATUS=Serving with revision {revision}")
        equal((service.folder / "reload").stat().st_mode & 0o777, 0o600)
        reload = service.words("ExecReload")
        Shell()(*reload)

        service.expect_error("capacty|restart")
        service.configure("capacty = {}")
        contains(Shell().fails(1, *reload), "damper.lua:1")
        contains(service.await_notice("the reload failed"), f"Serving with revision {revision}")
        service.configure("allocators = { external = {} }")  # valid, but not without a restart
        contains(Shell().fails(1, *reload), "restart")

        service.configure("capacity = { cpu = 3 }")
        Shell()(*reload)
        equal(service.metrics()['damper_cluster_capacity{resource="cpu"}'], 3)
        now = service.get("/readyz")["revision"]
        equal(service.await_notice(now), f"STATUS=Serving with revision {now}")

        service.kill()
        contains(Shell().fails(1, *reload), "no server answers")
        service.start()
        Shell()(*reload)


@test
def a_start_that_fails_never_reports_readiness():
    with Service() as service:
        service.await_notice("READY=1")
        service.stop()
        service.configure("capacty = {}")
        contains(service.fails_to_start(), "capacty")
        service.configure("")
        (database,) = service.state_dir.glob("*.db")
        database.write_text("damaged" * 1000)
        contains(service.fails_to_start(), database.name)
        equal([notice for notice in service.notices() if "READY" in notice], [])


main()
