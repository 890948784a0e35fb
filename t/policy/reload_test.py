"""Reloads of policies and adapters: files that are half written or oddly encoded."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from support import CONFIG, evaluate, replace, scale, serve

from lib.kubeconfig import kubeconfig_text
from lib.server import Server, counts
from lib.tap import contains, equal, main, test


@test
def a_half_written_file_leaves_the_last_good_set_and_shows():
    whole = "local policy = {}\nfunction policy.scale()\n  return { cap = 5 }\nend\nreturn policy\n"
    with serve(scale("return { cap = 3 }")) as server:
        server.expect_error("mine.lua")
        server.register("a")
        server.write("mine.lua", whole[:52])
        server.wait_log("mine.lua:3:")
        contains(server.get("/v1/policies")["reload"]["error"], "mine.lua:3:")
        equal(server.metrics()["damper_last_reload_ok"], 0)
        for end in 0, whole.index("return policy"):
            server.write("mine.lua", whole[:end])
            server.refused(422, "POST", "/v1/reload", saying="return policy")
        equal(counts(server.demand("a", 9))["granted"], 3)
        server.write("mine.lua", whole)
        server.wait_app("a", granted=5)
        equal(server.metrics()["damper_last_reload_ok"], 1)


@test
def a_byte_order_mark_crlf_and_accents_change_nothing():
    text = "-- règle\nreturn { admit = function()\nreturn { wait = [[déjà\nvu]] } end }\n"
    with serve(text) as server:
        clean = evaluate(server)["reason"]
        equal(clean, "déjà\nvu")
        server.write("damper.lua", "\ufeff-- \u00e9\r\n" + server.config_text(CONFIG + "\r"))
        replace(server, "\ufeff" + text.replace("\n", "\r\n"))
        equal(evaluate(server)["reason"], clean)


class EmptyCluster(BaseHTTPRequestHandler):
    """Lets a server with the gated allocator start: each list is empty, and each watch silent."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if "watch=" in self.path:
            self.rfile.read()
        else:
            self.wfile.write(b'{"metadata": {"resourceVersion": "1"}, "items": []}')

    def log_message(self, *_):
        pass


@test
def adapters_reload_with_the_policies_all_or_nothing():
    api = ThreadingHTTPServer(("127.0.0.1", 0), EmptyCluster)
    Thread(target=api.serve_forever, daemon=True).start()
    config = """kubernetes = { kubeconfig = './kubeconfig' },
        allocators = { external = {}, gated = { workloads = { './pods.lua' } } },"""
    files = {
        "mine.lua": scale("return { cap = 1 }"),
        "pods.lua": "return { pod = function() end }",
        "kubeconfig": kubeconfig_text(f"http://127.0.0.1:{api.server_port}", {"token": "t"}),
    }
    with Server(CONFIG + config, files) as server:
        server.register("a")
        server.expect_error("the reload failed")
        equal(counts(evaluate(server, allocator="gated"))["granted"], 1)
        server.write("pods.lua", "\nreturn { pods = print }")
        server.write("mine.lua", scale("return { cap = 2 }"))
        server.refused(422, "POST", "/v1/reload", saying="pods.lua:2: ")
        equal(counts(server.demand("a", 5))["cap"], 1)
        server.write("pods.lua", files["pods.lua"])  # and no reload is asked for
        server.wait_app("a", cap=2)


main()
