"""Takes the rules from docs/cookbook.md, and runs cookbook_cases.lua and the page's commands."""

import re
import subprocess

from support import folder_of

from lib.cli import Shell
from lib.pages import cookbook, example, select
from lib.server import Server
from lib.tap import BUILD, ROOT, contains, equal, main, test

FILES = cookbook()
RULES = FILES.keys() - {"groups.lua"}


@test
def there_are_twelve_rules_of_at_most_fifteen_lines():
    equal(len(RULES), 12)
    equal(len(FILES), len(select("cookbook.md", "lua")))
    equal([name for name, text in FILES.items() if len(text.splitlines()) > 15], [])


@test
def each_rule_passes_its_cases():
    cases = (ROOT / "t/policy/cookbook_cases.lua").read_text()
    with folder_of(FILES | {"cookbook_test.lua": cases}) as folder:
        report = Shell(cwd=folder)("test")
    equal(set(re.findall(r"^ok \d+ - \S+ (\w+\.lua):", report, re.M)), RULES)


@test
def the_rules_pass_a_check_together():
    config = """return { queues = { default = {}, gpu = {} }, policies = { %s }, pools = {
        spot = { nodes = { kind = "spot" }, capacity = { cpu = 4 } },
        steady = { nodes = { kind = "steady" }, capacity = { cpu = 4 } } } }"""
    listed = ", ".join(f"'./{name}'" for name in sorted(RULES))
    with folder_of(FILES | {"damper.lua": config % listed}) as folder:
        contains(Shell(cwd=folder)("check"), "damper.lua is valid")


@test
def the_commands_feed_their_rules():
    groups = example("cookbook.md", "json", "staff")
    config = "capacity = { cpu = 100 }, policies = { './guests.lua', './spend.lua' },"
    with Server(config, FILES | {"groups.json": groups}) as server:
        env = Shell(server).env
        env["PATH"] = f"{BUILD}:{env['PATH']}"
        put = example("cookbook.md", "sh", "damper fact groups")
        job = example("cookbook.md", "crontab", "spot_price").split(maxsplit=5)[5]
        script = f"current-price() {{ echo 0.5; }}\n{put}{job}"
        command = ["bash", "-ec", script]
        subprocess.run(command, cwd=server.folder, env=env, check=True, stdout=subprocess.DEVNULL)
        assert server.get("/v1/facts/spot_price")["expires"]
        for user, granted in ("ann", 20), ("bo", 2):
            server.register(user, user=user)
            server.demand(user, 50)
            server.wait_app(user, granted=granted)


main()
