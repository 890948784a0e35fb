"""The table, the page, the progress bar and the command line."""

import contextlib
import os
import pty
import random
import re
from html.parser import HTMLParser

from lib.simulate import TWO_QUEUES, Scratch, swf_job
from lib.tap import contains, equal, main, test

TRACE = (
    "; Queue: 1 etl\n; Queue: 2 ml\n"
    + swf_job(1, 0, 3600, 10, queue=1)
    + swf_job(2, 600, 600, 5, queue=2)
)
SMALLER = "capacity = { cpu = 10 }, queues = { etl = { max = { cpu = 5 } }, ml = {} }"


def tags(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


@test
def the_table_puts_two_configs_side_by_side():
    with Scratch(TWO_QUEUES) as scratch:
        words = ["--against", scratch.config("new.lua", SMALLER), "--launch-time", "0s"]
        table = scratch.output(*words, scratch.write("t", TRACE)).splitlines()
        equal(
            [" ".join(line.split()) for line in table[:5]],
            [
                "QUEUE CONFIG APPS WAIT WAIT P95 RUN RUN P95 CORE-HOURS CPU FAIRNESS RECLAIMED",
                "etl damper.lua 1 0s 0s 1h05m 1h05m 10.0 92% 1.00 5",
                "new.lua 1 0s 0s 2h00m 2h00m 10.0 50% 1.00 0",
                "ml damper.lua 1 30s 30s 10m00s 10m00s 0.8 8% 1.00 0",
                "new.lua 1 0s 0s 10m00s 10m00s 0.8 4% 1.00 0",
            ],
        )
        equal(len({len(line) for line in table[:7]}), 1)


@test
def a_queue_that_only_one_config_has_is_shown():
    with Scratch(TWO_QUEUES) as scratch:
        other = scratch.config("new.lua", "capacity = { cpu = 10 }")
        table = scratch.output("--against", other, "--html", "p", scratch.write("t", TRACE))
        assert re.search(r"^default +new\.lua +2 ", table, re.MULTILINE), table


@test
def the_page_stands_alone_and_keeps_text_as_text():
    with Scratch(TWO_QUEUES) as scratch:
        other = scratch.config("<img src=x>.lua", SMALLER)
        trace = TRACE + "; Queue: 3 <script>\x1b[2J\n" + swf_job(3, 0, 1, 1, queue=3)
        table = scratch.output("--against", other, "--html", "p.html", scratch.write("t", trace))
        assert "\x1b" not in table
        page = (scratch.path / "p.html").read_text()
        contains(page, "&#60;script&#62;")
        found = tags(page)
        equal([tag for tag, given in found if tag == "script" or {"src", "href"} & set(given)], [])
        drawn = [given["d"] for _, given in found if given.get("class") == "used"]
        equal(len(drawn), 6)  # two queues and the total, under two configs
        assert all(re.fullmatch(r"[MVH0-9. ]{40,}", path) for path in drawn), drawn


@test
def the_same_input_gives_the_same_output():
    chance = random.Random(7)
    trace = "; Queue: 1 etl\n; Queue: 2 ml\n" + "".join(
        swf_job(n, n * 60, chance.randint(1, 200), chance.randint(1, 12), chance.randint(1, 2))
        for n in range(200)
    )
    with Scratch(TWO_QUEUES + 'policies = { "./mine.lua" }') as scratch:
        scratch.write(
            "mine.lua",
            "return { rank = function(a, ctx) return { weight = 1 + ctx.now - a.created } end }",
        )
        scratch.write("t", trace)
        outputs = [scratch.output("-o", "json", "--html", page, "t") for page in ("a", "b")]
        equal(outputs[0], outputs[1])
        equal((scratch.path / "a").read_bytes(), (scratch.path / "b").read_bytes())
        first, second = scratch.report("--against", "damper.lua", "t")["runs"]
        equal(first, second)
        assert first["total"]["reclaimed"] > 0 and first["total"]["finished"] == 200


@test
def a_terminal_gets_a_progress_bar_that_is_erased():
    screen, terminal = pty.openpty()
    with Scratch(TWO_QUEUES) as scratch:
        environment = os.environ | {"TERM": "xterm"}
        done = scratch.run(scratch.write("t", TRACE), stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    equal(done.returncode, 0)
    contains(shown, b"reading [....")
    assert shown.endswith(b"\r\x1b[K"), shown


@test
def mistakes_in_the_options_and_configs_are_named():
    with Scratch(TWO_QUEUES) as scratch:
        scratch.write("t", TRACE)
        scratch.refuses("--tick must be from 1s", "--tick", "0s", "t", status=2)
        scratch.refuses("--drain-time: ", "--drain-time", "30", "t", status=2)
        scratch.refuses("--executor-cores takes", "--executor-cores", "1.5", "t", status=2)
        scratch.refuses("--queue takes FROM=TO", "--queue", "1=", "t", status=2)
        scratch.refuses("below the launch_timeout", "--launch-time", "1d", "t")
        scratch.refuses("bad.lua:1", "--against", scratch.config("bad.lua", "capasity = {}"), "t")
        done = scratch.run("--html", "missing/page.html", "t")
        equal(done.returncode, 1)
        contains(done.stderr, "missing/page.html")


main()
