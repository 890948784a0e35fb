"""What the author of a policy works with: modules, tracebacks, print, explain and the types."""

import re
import subprocess
import tempfile
from pathlib import Path

from support import folder_of, printed

from lib.cli import Shell
from lib.server import Server, counts
from lib.tap import CACHE, contains, equal, main, need, test

CONFIG = "return { capacity = { cpu = 100 }, policies = { './mine.lua' } }"
REGISTER = "test('t', function() damper.cluster('damper.lua'):register { demand = 1 } end)"


def run(files, command, links=None, status=0):
    """Runs damper on a config's folder, beside which is outside.lua. Returns all it printed."""
    files = {"damper.lua": CONFIG, "a_test.lua": REGISTER} | files
    inside = {f"conf/{name}": text for name, text in files.items()}
    with folder_of(inside | {"outside.lua": "return {}"}) as parent:
        for name, target in (links or {}).items():
            (parent / "conf" / name).symlink_to(target)
        return printed(parent / "conf", command, status=status)


@test
def a_module_runs_once_and_may_hold_the_hooks():
    files = {
        "mine.lua": "assert(require('lib.data') == require('alias').data) "
        "return require('lib.all')",
        "..data/alias.lua": "return { data = require('lib.data') }",
        "lib/data.lua": "return {}",
        "lib/all.lua": "\nreturn { scale = function() return { cap = require('lib.data') } end }",
    }
    links = {"alias.lua": "..data/alias.lua"}  # as in a mounted ConfigMap
    contains(run(files, "check", links), "policy mine: scale")
    contains(run(files, "test", links, status=1), "lib/all.lua:2: scale returned cap = a table")


@test
def require_stays_in_the_folder_and_names_each_mistake():
    files = {"loop.lua": "return require('loop')", "empty.lua": "", "bad.lua": "\nreturn {"}
    files |= {"huge.lua": " " * (5 << 20), "spin.lua": "while true do end"}
    files |= {"pasted.lua": "return\u00a0{}"}
    files |= {f"m{n}.lua": "return 1" for n in range(65)}
    for call, message in {
        "require('../outside')": "name a file in the config's folder",
        "require('/outside')": "name a file in the config's folder",
        "require('..outside')": "name a file in the config's folder",
        "require('link')": "link.lua is a link that leads out of",
        "require('up.outside')": "up/outside.lua is a link that leads out of",
        "require('none')": 'mine.lua:1: cannot require "none": ',
        "require('empty.lua')": 'leave out the ".lua"',
        "require('loop')": "leads back to itself (called from mine.lua:1)",
        "require('empty')": "empty.lua returned nothing",
        "require('bad')": "bad.lua:2: ",
        "require('pasted')": "a no-break space",
        "require('huge')": 'cannot require "huge"',
        "require('spin')": "spin.lua:1: stopped after",
        "for n = 0, 64 do require('m' .. n) end": "may have 64 modules",
    }.items():
        links = {"link.lua": "../outside.lua", "up": ".."}
        mine = {"mine.lua": f"{call} return {{}}"}
        contains(run(files | mine, "check", links, status=1), message)
    late = {"mine.lua": "return { hold = function() require('m') end }", "m.lua": "return 1"}
    contains(run(late, "test", status=1), "mine.lua:1: require reads a file: call it at the top")


@test
def a_large_data_table_is_watched_and_reloaded():
    def groups(last):
        users = (f'["user{n}@example.com"] = {{ "staff", "g{n % 50}" }},' for n in range(3000))
        return f"return {{ {''.join(users)} ann = {{ '{last}' }} }}"

    policy = """local groups = require("groups")
        return { scale = function(app)
            return { cap = groups[app.user][1] == "ml" and 5 or 1 }
        end }"""
    config = "capacity = { cpu = 100 }, policies = { './mine.lua' },"
    with Server(config, {"mine.lua": policy, "groups.lua": groups("guests")}) as server:
        server.register("a", user="ann")
        equal(counts(server.demand("a", 9))["granted"], 1)
        server.write("groups.lua", groups("ml"))
        server.wait_app("a", granted=5)


@test
def an_error_names_its_line_and_then_its_callers():
    helpers = """#!/usr/bin/lua
        local function team(app) %s end
        return { check = function(app) local found = team(app) return found end }"""
    calls = "local rules = require('rules')\nreturn { hold = function(app)\n%s end }"
    callers = "(in team, called from rules.lua:3, from mine.lua:3)"
    for fault, call, message in [
        ("return app.lables.x", "rules.check(app)", f'(did you mean "labels"?) {callers}'),
        ("while true do end", "rules.check(app)", callers),
        ("error('no')", "return rules.check(app)", "from the function at mine.lua:2)"),
        ("team(app) team(app)", "rules.check(app)", "from rules.lua:2, ...)"),
    ]:
        output = run({"rules.lua": helpers % fault, "mine.lua": calls % call}, "test", status=1)
        assert re.search(r"# +rules\.lua:2: .*" + re.escape(message), output), output
    in_test = "local function check()\nexpect(1, 2) end\ntest('t', function()\ncheck() end)"
    output = run({"a_test.lua": in_test}, "test", status=1)
    contains(output, ":2: expected 2, got 1 (in check, called from ")
    contains(output, "a_test.lua:4)")


@test
def a_first_line_for_the_shell_passes_in_every_file():
    files = {"mine.lua": "return {}", "damper.lua": CONFIG, "a_test.lua": REGISTER}
    files = {name: f"#!/usr/bin/env lua\n{text}" for name, text in files.items()}
    assert re.search("^ok 1", run(files, "test"), re.M)


@test
def tables_print_and_explain_shows_memos_and_warnings():
    policy = """return { hold = function(app, ctx)
        if not ctx.memo.seen then print(app.labels, app.features) end
        ctx.memo.seen = { "once", at = 1.5 }
        return { warn = "it is late" }
    end }"""
    config = """capacity = { cpu = 100 }, policies = { './mine.lua' },
        tenants = { t = { token_file = "t.token",
                          queues = { "*" }, allocators = { "external" } } },"""
    token = "t" * 32
    with Server(config, {"mine.lua": policy, "t.token": token}) as server:
        tenant = server.client(token)
        app = tenant.register("a", labels={"team": "ml", "a.b/c": "x"})
        equal(app["warnings"], {"mine": "it is late"})
        server.wait_log('{ ["a.b/c"] = "x", team = "ml" } { decommission = true, shuffle = ')
        memo = '{ seen = { "once", at = 1.5 } }'
        equal(server.get("/v1/apps/a/explain")["memos"], {"mine": memo})
        equal(tenant.get("/v1/apps/a/explain")["memos"], {})
        shown = Shell(server)("explain", "a")
        contains(shown, "Warning of policy mine: it is late")
        contains(shown, f"mine  {memo}")
        for count in 1, 2, 3:
            server.demand("a", count)
        server.wait_log("it is late")
        equal(server.log().count("it is late"), 1)


@test
def the_language_server_passes_the_starter_and_refuses_what_the_sandbox_lacks():
    checker = CACHE / "luals/bin/lua-language-server"
    need(checker.exists(), "run tools/setup/luals")
    wrong = ["os.getenv('HOME')", "io.open('x')", "math.random()", "damper.cluster():regster()"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "site")
        Shell()("init", folder)
        equal((folder / "damper.d.lua").read_text(), Shell()("types"))
        lines = [f"print({call})" for call in wrong] + ["print(math.floor(1), require('policy'))"]
        (folder / "wrong.lua").write_text("\n".join(lines))
        paths = ["--logpath", scratch, "--metapath", f"{scratch}/meta"]
        command = [checker, "--check", folder, "--checklevel", "Warning", *paths]
        report = subprocess.run(command, capture_output=True, text=True).stdout
    found = set(re.findall(r"([a-z_.]+\.lua):(\d+):\d+", report))
    equal(found, {("wrong.lua", str(line + 1)) for line in range(len(wrong))})


main()
