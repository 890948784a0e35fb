"""damper check, damper test and damper types."""

import random
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from support import folder_of, printed

from lib.tap import ROOT, contains, equal, main, test


def run(files, *words, status=0):
    """Runs damper in a folder that has these files, and returns all it printed."""
    with folder_of(files) as folder:
        return printed(folder, *words, status=status)


def refused(files, *words):
    return run(files, *words, status=1)


def with_policies(policies, mine="return {}"):
    """The files of a config whose list of policies starts on line 3."""
    return {"damper.lua": f"return {{\npolicies = {{\n{policies}\n}} }}", "mine.lua": mine}


def check_refuses(files, message):
    contains(refused(files, "check"), message)


@test
def check_lists_each_policy_with_its_hooks():
    policies = """'freeze', { 'budget', cpu_hours = 1 },
        { 'budget', gpu_hours = 1, dry_run = true }, 'mine.lua'"""
    listing = "policy freeze: admit, scale\npolicy budget: hold\npolicy budget-2 (dry run): hold\n"
    listing += "policy mine: no hooks\ndamper.lua is valid\n"
    equal(run(with_policies(policies), "check"), listing)


@test
def check_warns_of_a_queue_with_no_room_for_a_gated_driver():
    def output(allocator, guaranteed):
        config = f"""return {{ capacity = {{ cpu = 8 }}, allocators = {{ {allocator} = {{}} }},
            queues = {{ prod = {{ guaranteed = {{ cpu = {guaranteed} }} }}, adhoc = {{}} }} }}"""
        return run({"damper.lua": config}, "check", "--offline")

    contains(output("gated", 8), "leave queue adhoc no room for a driver")
    equal([output("gated", 7), output("external", 8)], ["damper.lua is valid\n"] * 2)


@test
def check_names_the_line_of_a_mistake_in_the_config():
    mistakes = {
        "{ 'budget',\ncpu_hour = 1 }": 'damper.lua:4: policy budget: unknown option "cpu_hour"',
        "{ 'budget', cpu_hours = 1,\n\nper = 'dya' }": 'damper.lua:5: policy budget: per: "dya" is',
        "\n{ 'price', cap = 1 }": 'damper.lua:4: policy price: the option "above" is missing',
        "{ 'schedule', windows = {\n{ cap = 1 },\n{ cap = 1,\nfrm = 1 } } }": "damper.lua:6: ",
        "{ './mine.lua',\ndryrun = true }": 'damper.lua:4: policy mine: unknown option "dryrun"',
        "{ './mine.lua', limit = 1 }": "it takes none",
        "\n'budgte'": 'damper.lua:4: no shipped policy is named "budgte" (did you mean "budget"?)',
        "'mine'": 'or a file such as "./mine.lua"',
        "\n'./gone.lua'": "damper.lua:4: ",
        "{ 'freeze', match = {\nqeue = 'a' } }": 'damper.lua:4: unknown key "qeue" in match (did',
        "{ 'freeze', match = { user = 5 } }": "match.user must be a string or a list of strings",
        "{ 'freeze', match = { labels = { 'a' } } }": "match.labels must be a table such as",
        "{ 'freeze', name = 'x' },\n{ 'protect', name = 'x' }": "damper.lua:4: two policies are",
    }
    for policies, message in mistakes.items():
        check_refuses(with_policies(policies), message)


@test
def check_names_the_line_of_a_mistake_in_a_policy():
    mistakes = {
        "local p = {}\nfunction p.scael()\nend\nreturn p": "mine.lua:2: the table of hooks has the "
        'unknown key "scael" (did you mean "scale"?)',
        "\nreturn { hold = true }": "mine.lua:2: hold must be a function, not a boolean",
        "local p = {}\n": "mine.lua:1: the policy gave nil in place of its table of hooks",
        "\nreturn {,}": "mine.lua:2: ",
        "\nlocal now = os.time()": 'mine.lua:2: the sandbox has no "os": a policy has the time in',
        "return function(o)\ndamper.options(o, { n = 'cont' })\nend": "mine.lua:2: the rule for n",
        "return function(o)\ndamper.options(o, { n = { defualt = 1 } })\nend": '"default"?',
        "return function(o)\ndamper.options(o, { n = { fields = { m = 'cont' } } })\nend": (
            "mine.lua:2: the rule for n.m"
        ),
        "\ndamper.zone('Europe')": 'mine.lua:2: "Europe" is not a time zone',
    }
    for mine, message in mistakes.items():
        check_refuses(with_policies("'./mine.lua'", mine), message)


@test
def a_rule_may_be_among_its_own_fields():
    mine = """local rules = { n = "count" }
        rules.more = { fields = rules }
        return function(options) damper.options(options, rules) return {} end"""
    check_refuses(
        with_policies("{ './mine.lua', more = { more = { n = -1 } } }", mine),
        "more.more.n: expected",
    )


@test
def check_puts_the_queues_to_the_engine():
    config = "return { capacity = { cpu = 4 }, queues = { etl = { guaranteed = { cpu = 5 } } } }"
    contains(refused({"other.lua": config}, "check", "other.lua"), "other.lua")


@test
def check_refuses_a_name_that_would_turn_a_rule_off():
    mistakes = {
        "{ 'freeze', match = { queue = 'defualt' } }": 'damper.lua:3: there is no queue "defualt" '
        'to match (did you mean "default"?)',
        "{ 'freeze', match = { queue = { 'default', 'ml.*' } } }": 'there is no queue "ml.*"',
        "{ 'freeze', match = { tenant = 'lab' } }": 'there is no tenant "lab" to match',
        "{ 'freeze', match = { allocator = 'proces' } }": 'did you mean "process"?',
        "{ 'budget', cpu_hours = 1,\nqueue = 'defualt' }": "damper.lua:4: policy budget: queue: "
        'there is no queue "defualt" (did you mean "default"?)',
        "{ 'price', above = 1, cap = 1, drain = flase }": 'damper.lua:3: "flase" is not defined',
    }
    for policies, message in mistakes.items():
        check_refuses(with_policies(policies), message)
    run(with_policies("{ 'freeze', match = { queue = 'def*', allocator = 'external' } }"), "check")
    mine = "return function(o)\nlocal _ = damper.options(o, { limit = 'count' }).limt\nend"
    check_refuses(
        with_policies("'./mine.lua'", mine), 'mine.lua:2: the policy has no option "limt" (did you'
    )


FAILING = """test('passes', function() expect({ a = 1, b = 2 }, { a = 1 }) end)
test('fails # TODO', function()
  damper.cluster {}:register { demand = 2 }:expect { granted = 3, reason = contains('x') }
end)
test('misspells a field', function() damper.cluster {}:register():expect { grantd = 0 } end)
test('misspells a key', function() damper.cluster {}:register { lables = {} } end)
test('has a broken hook', function() damper.cluster('damper.lua'):register() end)
test('has a bad option', function() damper.cluster { policies = { { 'freeze', fakt = 'x' } } } end)
test('expects an error', function() expect_error('x', function() end) end)
test('has a short list', function() expect({ 1, 2 }, { 1 }) end)
test('goes on', function() end)
"""

FAILING_TAP = """ok 1 - sub/a_test.lua: passes
not ok 2 - sub/a_test.lua: fails \\# TODO
#   sub/a_test.lua:3: granted: expected 3, got 2
#   reason: expected text that contains "x", got ""
not ok 3 - sub/a_test.lua: misspells a field
#   sub/a_test.lua:5: an app has no "grantd" (did you mean "granted"?)
not ok 4 - sub/a_test.lua: misspells a key
#   sub/a_test.lua:6: lables: unknown field (did you mean "labels"?)
not ok 5 - sub/a_test.lua: has a broken hook
#   mine.lua:1: boom
not ok 6 - sub/a_test.lua: has a bad option
#   sub/a_test.lua:8: policy freeze: unknown option "fakt" (did you mean "fact"?)
not ok 7 - sub/a_test.lua: expects an error
#   sub/a_test.lua:9: expected an error that contains "x", got none
not ok 8 - sub/a_test.lua: has a short list
#   sub/a_test.lua:10: expected { 1 }, got { 1, 2 }
ok 9 - sub/a_test.lua: goes on
1..9
# 7 of 9 failed
"""


@test
def test_prints_tap_with_expected_and_actual():
    files = {
        "sub/a_test.lua": FAILING,
        "sub/damper.lua": "return { policies = { './mine.lua' } }",
        "sub/mine.lua": "return { hold = function() error('boom') end }",
    }
    equal(refused(files, "test"), FAILING_TAP)
    equal(run(files, "test", "sub", "--only", "goes"), "ok 1 - sub/a_test.lua: goes on\n1..1\n")


@test
def test_fails_when_nothing_was_tested():
    contains(refused({}, "test"), "no tests were found")
    contains(refused({}, "test", "gone_test.lua"), "not ok 1 - gone_test.lua: loads")
    contains(refused({"a_test.lua": ""}, "test"), "a_test.lua has no tests")
    contains(refused({"a_test.lua": "\ntest('x', function()"}, "test"), "a_test.lua:2: ")


def zone_cases(name, chance):
    """Lua that checks times around each change of the clocks, and at random, against Python."""
    zone = ZoneInfo(name)
    times = [chance.randrange(4_000_000_000) for _ in range(100)]
    for year in 2018, 2027, 2090:
        start = int(datetime(year, 1, 1, tzinfo=zone).timestamp())
        for day in range(start, start + 366 * 86400, 86400):
            offsets = [datetime.fromtimestamp(t, zone).utcoffset() for t in (day, day + 86400)]
            if offsets[0] != offsets[1]:
                times += [t + d for t in range(day - 7200, day + 93600, 1800) for d in (-1, 0)]
    yield f"test('{name}', function() local zone = damper.zone('{name}')"
    for time in times:
        at = datetime.fromtimestamp(time, zone)
        midnight = at.replace(hour=0, minute=0, second=0, fold=0)
        starts = [midnight, midnight - timedelta(at.weekday()), midnight.replace(day=1)]
        numbers = [*at.timetuple()[:6], at.isoweekday(), *(int(s.timestamp()) for s in starts)]
        numbers.append(int(at.replace(fold=0).timestamp()))
        yield f"same(zone, {time}, '{at:%Y-%m-%d %H:%M:%S}', {{ {str(numbers)[1:-1]} }})"
    yield "end)"


@test
def local_time_agrees_with_python():
    names = ["UTC", "Europe/Berlin", "Europe/Dublin", "America/New_York", "America/Sao_Paulo"]
    names += ["America/Havana", "America/Santiago", "America/Nuuk", "Australia/Lord_Howe"]
    names += ["Asia/Kathmandu", "Asia/Jerusalem", "Africa/Casablanca", "Pacific/Chatham"]
    lines = [
        """local function same(zone, time, text, expected)
          local at = zone:date(time)
          expect({ at.year, at.month, at.day, at.hour, at.minute, at.second, at.weekday,
            zone:start_of('day', time), zone:start_of('week', time), zone:start_of('month', time),
            zone:time(text) }, expected)
        end"""
    ]
    chance = random.Random(1)
    for name in names:
        lines += zone_cases(name, chance)
    contains(run({"zones_test.lua": "\n".join(lines)}, "test"), f"1..{len(names)}")


@test
def a_zone_is_only_a_zone_file_of_the_database():
    with tempfile.TemporaryDirectory() as folder:
        outside = Path(folder, "Berlin")
        outside.write_bytes(Path("/usr/share/zoneinfo/Europe/Berlin").read_bytes())
        for name in outside, f"../../..{outside}", "leapseconds", "CET1", "+02:00", "":
            check_refuses(
                with_policies("'./mine.lua'", f"damper.zone('{name}')"),
                "is not a time zone such as",
            )
    many = "for i = 1, %d do damper.zone('Europe' .. ('/'):rep(i) .. 'Berlin') end return {}"
    run(with_policies("'./mine.lua'", many % 256), "check")
    check_refuses(
        with_policies("'./mine.lua'", many % 257), "mine.lua:1: the file names more than 256 time"
    )


@test
def a_match_takes_an_allocator_by_its_name_and_not_its_type():
    tests = """test('by name', function()
      local function cluster(name)
        return damper.cluster { allocators = { outside = { type = 'external' } },
          policies = { { './mine.lua', match = { allocator = name } } } }
      end
      local app = cluster('outside'):register { allocator = 'outside', demand = 5 }
      app:expect { granted = 2, reason = contains('on outside') }
      expect_error('there is no allocator "external"', function() cluster('external') end)
    end)"""
    mine = "return { scale = function(a) return { cap = 2, reason = 'on ' .. a.allocator } end }"
    run({"a_test.lua": tests, "mine.lua": mine}, "test")


def with_workloads(entries, mine="return {}", more=""):
    """The files of a config whose list of workloads starts on line 2."""
    config = f"return {{ allocators = {{ gated = {{ workloads = {{\n{entries} }} }}, {more} }} }}"
    return {"damper.lua": config, "mine.lua": mine}


@test
def check_loads_the_adapters():
    run(with_workloads("'spark', { 'job' }, 'mine.lua'", "return { pod = print }"), "check")
    check_refuses(
        with_workloads("'sparc'"), 'damper.lua:2: no shipped adapter is named "sparc" (did'
    )
    check_refuses(with_workloads("'budget'"), "name one of job, ray, spark, or a file")
    check_refuses(with_workloads("'./mine.lua'", "\nreturn {"), "mine.lua:2: ")
    check_refuses(with_workloads("'./none.lua'"), "damper.lua:2: ")
    check_refuses(
        with_workloads("{ 'job',\ncap = 1 }"), "damper.lua:3: adapter job: unknown option"
    )
    check_refuses(with_workloads("'job',\n'job'"), "damper.lua:3: two adapters are named job")
    check_refuses(with_workloads("{ 'job', 'ray' }"), "expected one adapter's name or path")
    check_refuses(with_workloads(""), "name from 1 to 32 adapters")
    check_refuses(with_workloads("'job'", more="two = { type = 'gated' }"), "only one allocator")
    as_policy = refused(with_policies("'spark'"), "check")
    contains(as_policy, 'no shipped policy is named "spark"')
    assert "workloads/" not in as_policy


@test
def types_prints_the_definitions():
    types = run({}, "types")
    equal(types.count("---@meta"), 1)
    for path in (ROOT / "bindings/lua/types").iterdir():
        contains(types, path.read_text().removeprefix("---@meta"))


main()
