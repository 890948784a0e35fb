"""Each token file and the certificate are followed, whatever state the other files are in."""

import re

from support import TENANTS, Server

from lib.certificate import TLS, await_certificate, make_certificate
from lib.tap import contains, equal, main, test, wait_for


def user_of(server, token):
    answer = server.client(token).request("GET", "/v1/whoami")
    return answer.body["user"] if answer.status == 200 else None


def await_user(server, token, user):
    wait_for(f"{user}'s new token", lambda: user_of(server, token) == user)


@test
def a_new_admin_token_counts_after_a_reload_and_the_old_one_stops():
    with Server() as server:
        old = server.token
        stream = server.send("GET", "/v1/events").getresponse()
        app = server.register("a")
        poll = server.send("GET", f"/v1/apps/a?after={app['version']}&wait=1m")
        server.wait_metric("damper_long_polls", 1)
        server.write(server.token_file, "the-second-token\n")
        server.request("POST", "/v1/reload")  # 401 if the server has noticed by itself
        equal([user_of(server, "the-second-token"), user_of(server, old)], ["admin", None])
        stream.read()  # it ends with its token
        server.client("the-second-token").demand("a", 1)
        equal(server.receive(poll).body, app)

        server.token_file.unlink()
        wait_for("a third token", server.token_file.exists)
        server.token = server.token_file.read_text().strip()
        await_user(server, server.token, "admin")
        equal(user_of(server, "the-second-token"), None)


@test
def with_admin_token_file_the_generated_token_does_not_work():
    with Server(files={"boss.token": "the-boss"}) as server:
        generated, generated_file = server.token, server.token_file
        server.configure("admin_token_file = 'boss.token'")
        await_user(server, "the-boss", "admin")
        equal(user_of(server, generated), None)
        server.token_file = server.folder / "boss.token"
        server.restart()
        equal(user_of(server, generated), None)
        generated_file.unlink()
        server.restart()
        assert not generated_file.exists()


@test
def a_token_whose_file_stays_missing_or_empty_is_revoked():
    with Server(TENANTS) as server:
        server.expect_error("the reload failed|the last good token stays for a few seconds")
        stream = server.as_("oncall").send("GET", "/v1/events").getresponse()
        (server.folder / "hub.token").unlink()
        server.reload()
        equal(user_of(server, "hub-secret-token"), "hub")
        server.write("hub.token", "hub-secret-token")  # back in time, as after an editor's save

        (server.folder / "data.token").unlink()
        server.write("oncall.token", "")
        server.write("prices.token", "\n")
        for name in ("data", "oncall", "prices"):
            token = f"{name}-secret-token"
            wait_for(f"{name}'s token to be revoked", lambda t=token: not user_of(server, t))
        stream.read()  # it ends with its token
        equal(user_of(server, "hub-secret-token"), "hub")
        equal(server.request("GET", "/v1/whoami", headers={"Authorization": "Bearer "}).status, 401)
        server.wait_log("its token is revoked")

        server.write("data.token", "data-2")
        await_user(server, "data-2", "data")
        equal([user_of(server, f"{name}-secret-token") for name in ("data", "oncall")], [None] * 2)


@test
def a_token_that_three_files_hold_is_nobodys():
    files = {f"{name}.token": "one-for-all" for name in ("data", "hub", "oncall")}
    with Server(TENANTS, files) as server:
        server.expect_error("hold the same token")
        equal(user_of(server, "one-for-all"), None)
        equal(user_of(server, "prices-secret-token"), "prices")
        contains(server.log(), "oncall.token hold the same token")


@test
def a_token_file_that_a_reload_gives_to_two_more_callers_is_nobodys():
    with Server(TENANTS) as server:
        server.expect_error("hold the same token")
        server.configure(re.sub("hub.token|oncall.token", "data.token", TENANTS))
        wait_for("the reload", lambda: not user_of(server, "hub-secret-token"))
        equal(user_of(server, "data-secret-token"), None)


@test
def each_file_is_followed_while_others_are_broken():
    old, new = make_certificate(), make_certificate()
    config = TENANTS + TLS + "policies = { './p.lua' }"
    files = old.files | {"p.lua": "return {}"}
    with Server(config, files, tls=old.trust) as server:
        server.expect_error("the reload failed|the last good")
        server.write("p.lua", "retrun {}")
        server.write("hub.token", "")
        server.write("tls.key", new.key)
        server.write("data.token", "data-2")
        server.write("prices.token", "oncall-secret-token")
        server.refused(422, "POST", "/v1/reload")
        users = {
            "data-2": "data",
            "data-secret-token": None,
            "hub-secret-token": "hub",
            "oncall-secret-token": "oncall",
            "prices-secret-token": "prices",
        }
        equal({token: user_of(server, token) for token in users}, users)
        for trouble in ["hub.token must hold one token", "the same token", "good certificate"]:
            server.wait_log(trouble)

        server.write("damper.lua", "retrun {}")
        server.wait_log("damper.lua:1")
        server.write("tls.crt", new.cert)
        await_certificate(server, new)
        server.tls = new.trust
        server.write("hub.token", "hub-2")
        await_user(server, "hub-2", "hub")
        contains(server.get("/v1/policies")["reload"]["error"], "damper.lua:1")
        assert "secret-token" not in server.log()


main()
