"""People who sign in with MUNGE: who gets in, and that each has only what is its own."""

import json
import re
import shutil
import signal
import socket

from support import SPEC, Server

from lib.certificate import TLS, make_certificate
from lib.executors import profile
from lib.people import (
    Login,
    Munged,
    check_apart,
    main_with_people,
    payload_for,
    programs,
    set_groups,
)
from lib.server import PROFILE, STORE
from lib.tap import ROOT, Skip, contains, equal, need, test, wait_for

SCOPE = 'queues = { "*" }, allocators = { "external" }'


def config(munged, more="", others=""):
    tenant = f'hpc = {{ unix_groups = {{ "spark" }}, {SCOPE}, {more} }}'
    return f"capacity = {{ cpu = 4 }}, {munged.config} tenants = {{ {tenant}, {others} }},"


def check_refused(answer, status, saying):
    equal(answer.status, status)
    contains(answer.body["error"]["message"], saying)


def present(server, header):
    return server.request("POST", "/v1/sign-in", headers=header)


@test
def a_credential_is_for_this_server_alone_counts_once_and_reaches_no_log():
    with Munged() as munged, Munged() as foreign:
        with Server(config(munged) + 'log = { level = "debug" }') as server:
            ours = payload_for(server)
            others = ["", "ada:ada", f"{ours}x", ours.replace("port ", "port 1"), ours + "\0"]
            for payload in others:
                check_refused(
                    present(server, munged.header("ada", payload)), 401, "another service"
                )
            check_refused(foreign.try_sign_in(server, "ada"), 401, "the cluster's MUNGE key")
            for text in "MUNGE ", "MUNGE MUNGE:AAAA:", "Bearer x":
                equal(present(server, {"Authorization": text}).status, 401)

            header = munged.header("ada", ours)
            token = present(server, header).body["token"]
            check_refused(present(server, header), 401, "Replayed")
            found = server.client(token).get("/v1/whoami")
            equal([found["role"], found["user"], found["tenant"]], ["tenant", "ada", "hpc"])

            bobs, signed = munged.sign_in(server, "bob").token, len("person-") + 64
            for forged in token[:signed] + bobs[signed:], token[:signed], token + "AAAA":
                server.client(forged).refused(401, "GET", "/v1/whoami")
            server.restart()
            server.client(token).refused(401, "GET", "/v1/whoami")
            assert token not in server.log() and header["Authorization"][12:60] not in server.log()


@test
def groups_choose_the_tenant_and_root_and_outsiders_are_refused():
    guests = f'away = {{ unix_groups = {{ "guests" }}, {SCOPE} }}'
    anybody = f'all = {{ unix_groups = {{ "*" }}, {SCOPE} }}'

    def tenant_of(name, group=None):
        return munged.sign_in(server, name, group).get("/v1/whoami")["tenant"]

    with Munged() as munged, Server(config(munged, others=guests)) as server:
        check_refused(munged.try_sign_in(server, "eve"), 403, "eve is in no group")
        check_refused(munged.try_sign_in(server, "eve", "spark"), 403, "eve is in no group")
        bob = munged.sign_in(server, "bob")
        set_groups(spark=["ada"], guests=["ada"])
        check_refused(munged.try_sign_in(server, "bob"), 403, "bob is in no group")
        equal([tenant_of("ada"), tenant_of("ada", "spark")], ["away", "hpc"])

        server.configure(config(munged, others=anybody))
        server.reload()
        equal([tenant_of("ada"), tenant_of("eve")], ["hpc", "all"])
        check_refused(munged.try_sign_in(server, "root"), 403, "root may not sign in")

        bob.apps()
        server.configure(config(munged))
        server.edit_config('"spark"', '"guests"')
        server.reload()
        bob.refused(401, "GET", "/v1/apps")

        server.edit_config("socket =", 'token_lifetime = "50ms", socket =')
        server.edit_config('"guests"', '"spark"')
        server.reload()
        ada = munged.sign_in(server, "ada")
        wait_for("the token's end", lambda: ada.request("GET", "/v1/whoami").status == 401)

        server.configure(config(munged, 'token_file = "data.token"'))
        server.edit_config("hpc =", "ada =")
        server.reload()
        check_refused(munged.try_sign_in(server, "ada"), 403, "have the tenant renamed")


@test
def a_person_has_only_its_own_on_every_route():
    hub = 'token_file = "hub.token", may_set_user = true'
    with Munged() as munged, Server(config(munged, hub)) as server:
        ada, bob = munged.sign_in(server, "ada"), munged.sign_in(server, "bob")
        ada.register("hidden", labels={"team": "hidden"})
        ada.demand("hidden", 4)
        ada.report("hidden", range(4))
        server.as_("hub").register("hidden-too")
        server.as_("hub").register("lent", user="bob")
        bob.register("own")
        bob.demand("own", 4)
        server.wait_app("hidden", granted=2)
        ada.release("hidden", ada.app("hidden")["drain"])
        server.wait_app("own", granted=2)
        bob.report("own", range(2))
        equal([app["id"] for app in bob.apps()], ["lent", "own"])
        equal(len(server.as_("hub").apps()), 4)
        assert "app own" not in ada.get("/v1/events?after=0&follow=false")

        server.on_answer = bob.on_answer = None
        registration = {"allocator": "external", "profiles": {"0": PROFILE}}
        for path, item in SPEC["paths"].items():
            for method in {name.upper() for name in item} - {"PARAMETERS"}:
                if path.startswith("/v1/apps/{id}") and (method, path) != ("PUT", "/v1/apps/{id}"):
                    answers = [
                        bob.request(method, path.format(id=id, executor="0"), {})
                        for id in ("hidden", "absent")
                    ]
                    assert answers[0].status in (403, 404), (method, path, answers[0].body)
                    equal(str(answers[0].body).replace("hidden", "absent"), str(answers[1].body))
                elif method == "GET" and "{" not in path and path != "/v1/openapi.json":
                    query = "?after=0&follow=false" if path == "/v1/events" else ""
                    assert "hidden" not in str(bob.request("GET", path + query).body), path
        bob.refused(409, "PUT", "/v1/apps/hidden", registration, saying="is taken")
        bob.refused(403, "PUT", "/v1/apps/new", registration | {"user": "ada"}, saying="as bob")
        ada.hold("hidden")
        resumed = bob.post("/v1/resume", {"apps": ["hidden", "own"]})
        equal([list(resumed["refused"]), len(resumed["apps"])], [["hidden"], 1])
        equal(len(server.app("hidden")["holds"]), 1)
        assert "hidden" not in json.dumps(bob.get("/v1/apps/own/explain"))
        contains(bob.get("/v1/events?after=0&follow=false"), '"app":"own"')

        bob.release("own", range(2))  # so that its use stands still
        (own,) = bob.get("/v1/usage?by=app")["usage"]
        equal(own["app"], "own")
        for by in "user", "queue":
            equal(
                [row["cpu_hours"] for row in bob.get(f"/v1/usage?by={by}")["usage"]],
                [own["cpu_hours"]],
            )
        for by in "pool", "label:team":
            rows = bob.get(f"/v1/usage?by={by}")["usage"]
            assert sum(row["cpu_hours"] for row in rows) <= own["cpu_hours"], rows
        bob.refused(403, "GET", "/v1/usage?by=user&user=ada")


@test
def one_person_cannot_use_up_the_tenants_limits():
    limits = "limits = { connections = 8, streams = 4, apps = 4 }"
    with Munged() as munged, Server(config(munged, limits)) as server:
        ada, bob = munged.sign_in(server, "ada"), munged.sign_in(server, "bob")
        for app in "a1", "a2":
            ada.register(app)
        ada.refused(429, "PUT", "/v1/apps/a3", {"profiles": {"0": PROFILE}}, saying="limits.apps")
        ada.register("a1")
        bob.register("b1")

        def connections():
            return server.metrics()['damper_tenant_connections{tenant="hpc"}']

        wait_for("the connections to close", lambda: connections() == 0)
        streams = [ada.send("GET", "/v1/events").getresponse() for _ in range(4)]
        ada.refused(429, "GET", "/v1/apps", saying="ada of tenant hpc has its part")
        streams += [bob.send("GET", "/v1/events").getresponse() for _ in range(2)]
        equal([stream.status for stream in streams], [200] * 6)
        equal(connections(), 6)
        equal(server.metrics()['damper_tenant_refusals_total{tenant="hpc",limit="connections"}'], 1)


@test
def a_munged_that_hangs_or_is_down_holds_up_only_sign_ins():
    with Munged() as munged, Server(config(munged)) as server:
        ada = munged.sign_in(server, "ada")
        header = munged.header("bob", payload_for(server))
        munged.process.send_signal(signal.SIGSTOP)
        waiting = [server.send("POST", "/v1/sign-in", headers=header) for _ in range(20)]
        ada.register("a")
        for connection in waiting[1:]:
            connection.close()
        munged.process.kill()
        check_refused(server.receive(waiting[0]), 503, "see that it runs")
        equal(len(ada.apps()), 1)


@test
def the_command_line_needs_only_the_sites_file():
    own = make_certificate()
    with Munged() as munged, Server(config(munged) + TLS, own.files, tls=own.trust) as server:
        for name in "ada", "bob":
            munged.sign_in(server, name).register(f"{name}s")
        plain = f"damper port {server.port} from {socket.gethostname()}"
        for payload in plain, "damper key sha256//another":
            check_refused(present(server, munged.header("ada", payload)), 401, "another service")

        (server.folder / "tls.crt").chmod(0o644)
        env = munged.site_file(url=f"127.0.0.1:{server.port}", ca_file=server.folder / "tls.crt")
        check_apart(Login("ada", **env), "adas", "bobs")
        contains(Login("root", **env).fails(5, "apps"), "root may not sign in")
        contains(Login("eve", **env).fails(5, "apps"), "eve is in no group")
        contains(Login("ada", DAMPER_TOKEN="odd", **env).fails(5, "apps"), "does not accept")
        site = env["DAMPER_CLIENT_CONF"]
        site.write_bytes(site.read_bytes().replace(b"\n", b"  # in Z\xfcrich\r"))
        Login("ada", DAMPER_URL=f"127.0.0.1:{server.port}", **env)("explain", "adas")
        munged.site_file(address="login1")
        contains(Login("ada", **env).fails(2, "apps"), "client.conf:2: expected KEY = VALUE")


@test
def munged_is_asked_only_if_the_server_offers_that():
    with Munged() as munged, Server(munged.config) as server:
        check_refused(munged.try_sign_in(server, "ada"), 403, "no tenant has unix_groups")
        ada = Login("ada", **munged.site_file(url=server.url))
        server.configure(config(munged))
        server.reload()
        ada("apps")
        munged.process.kill()
        munged.process.wait()
        contains(ada.fails(5, "apps"), "cannot ask munged")
        server.configure(munged.config)
        server.reload()
        contains(ada.fails(5, "apps"), "no token: name its file")


@test
def mistakes_in_the_config_are_named():
    caller = 'allocators = { "process" }, run_as_caller = true'
    spark = 'unix_groups = { "spark" }'
    mistakes = [
        ("root", f"a = {{ {caller} }}", "it needs unix_groups"),
        ("root", 'a = { unix_groups = { "sprak" } }', 'has no group "sprak"'),
        ("root", f"a = {{ {spark} }}, b = {{ {spark} }}", "give each group to one tenant"),
        (
            "root",
            f'a = {{ {caller}, unix_groups = {{ "*" }}, may_set_user = true }}',
            "system user",
        ),
        ("ada", f"a = {{ {caller}, {spark} }}", "only root can start executors"),
        ("ada", 'a = { allocators = { "*" }, run_as = "bob" }', "only root can start executors"),
    ]
    with Munged() as munged:
        file = munged.folder / "damper.lua"
        for name, tenants, saying in mistakes:
            file.write_text(f"return {{ tenants = {{ {tenants} }} }}")
            file.chmod(0o644)
            contains(Login(name).fails(1, "check", file), saying)


class ServerOfEve(Server):
    def command(self):
        shutil.chown(self.folder, "eve")
        as_eve = ["setpriv", "--reuid=eve", "--regid=eve", "--clear-groups"]
        return [*as_eve, programs() / "damper", *super().command()[1:]]


@test
def a_server_that_is_not_root_starts_and_suspends_only_the_apps_that_need_root():
    need(shutil.which("setpriv"), "install util-linux")
    if STORE != "sqlite":
        raise Skip("only root can read the test cluster's credentials")
    with Munged() as munged:
        text = config(munged, "run_as_caller = true").replace('"external"', '"*"')
        allocators = 'allocators = { external = {}, process = { command = { "/bin/true" } } }'
        with ServerOfEve(text + allocators) as server:
            server.wait_log("only root can start executors")
            ada = munged.sign_in(server, "ada")
            ada.register("local", allocator="process", profiles={"0": profile()})
            contains(server.wait_app("local", state="suspended")["reason"], "must run as root")
            ada.register("own")
            ada.demand("own", 2)
            server.wait_app("own", granted=2)


@test
def the_sample_files_for_a_site_are_valid():
    with Munged() as munged:
        for name, text in make_certificate().files.items():
            (munged.folder / name).write_text(text)
        text = (ROOT / "conf/hpc/damper.lua").read_text().replace('"users"', '"spark"')
        (munged.folder / "damper.lua").write_text(re.sub('"/(shared|var)/[^"]*"', '"."', text))
        Login("root")("check", munged.folder / "damper.lua")
        with Server() as server:
            env = server.client_env() | {"DAMPER_CLIENT_CONF": ROOT / "conf/hpc/client.conf"}
            Login("root", **env)("apps")


main_with_people()
