"""TAP for the Python tests: mark each case with @test, and end the file with main()."""

import os
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DAMPER_BUILD", ROOT / "build"))
DAMPER = BUILD / "damper"
CACHE = Path(os.environ.get("DAMPER_CACHE", Path.home() / ".cache/damper"))

_cases = []


class Skip(Exception):
    """The case cannot run on this kernel, or does not apply. For anything else there is need()."""


def test(case):
    _cases.append(case)
    return case


def need(present, how_to_get_it):
    """Skips the case when a dependency is missing. Under CI that is a failure."""
    if present:
        return
    if os.environ.get("CI") == "true":
        raise AssertionError(f"missing under CI: {how_to_get_it}")
    raise Skip(how_to_get_it)


def equal(actual, expected):
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


def contains(whole, part):
    assert part in whole, f"expected {part!r} in {whole!r}"


def wait_for(what, condition, timeout=60, interval=0.05):
    """Returns the first true result of condition(). The timeout only ends a hung test."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(interval)
    return result


def eventually(check, timeout=60):
    """Repeats check() until its assertions hold. After the timeout the last failure stands."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def free_port():
    """A port that the kernel gives to no other test for a minute, though nothing listens on it.

    A connection that has just closed holds it in TIME_WAIT. Servers set SO_REUSEADDR, and can bind.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
        return address[1]


def chosen_cases():
    """All, or with TEST=WORD those that have the word in their name."""
    return [case for case in _cases if os.environ.get("TEST", "") in case.__name__]


def _end_without_cases():
    """Under prove another file may have a match, and tools/test fails if none does."""
    word = os.environ.get("TEST", "")
    if not word or "HARNESS_ACTIVE" not in os.environ:
        sys.exit(f'error: no case of {sys.argv[0]} has "{word}" in its name')
    print("1..0 # SKIP no match")
    sys.exit(0)


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # lets `with` blocks clean up
    cases = chosen_cases()
    if not cases:
        _end_without_cases()
    print(f"1..{len(cases)}", flush=True)
    failures, skips = 0, Counter()
    for number, case in enumerate(cases, 1):
        title = f"{number} - {case.__name__.replace('_', ' ')}"
        try:
            case()
            print(f"ok {title}", flush=True)
        except Skip as reason:
            print(f"ok {title} # SKIP {reason}", flush=True)
            skips[str(reason)] += 1
        except Exception:
            failures += 1
            print(f"not ok {title}", flush=True)
            for line in traceback.format_exc().splitlines():
                print(f"# {line}", file=sys.stderr, flush=True)
    for reason, count in skips.items():  # prove shows only standard error
        print(f"# SKIPPED {count} of {len(cases)} in {sys.argv[0]}: {reason}", file=sys.stderr)
    sys.exit(1 if failures else 0)
