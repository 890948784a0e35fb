"""The tests' own runner: a mistyped filter or a missing dependency must not look like a pass."""

import os
import subprocess
import tempfile
from pathlib import Path

from lib.tap import ROOT, contains, equal, main, test

LACKING = """
from lib.tap import Skip, main, need, test

@test
def lacks_a_program():
    need(False, "install the program")

@test
def lacks_a_kernel_feature():
    raise Skip("this kernel cannot")

main()
"""


def run(*command, **variables):
    ours = ("TEST", "CI", "HARNESS_ACTIVE")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    return subprocess.run(
        command, cwd=ROOT, env=environment | variables, capture_output=True, text=True
    )


@test
def a_word_that_matches_no_case_is_an_error():
    for file in ("t/unit/runner_test.py", "policies/protect_test.lua"):
        done = run("t/exec", file, TEST="no such case")
        equal(done.returncode, 1)
        contains(done.stdout + done.stderr, "in its name")


@test
def a_path_without_a_test_is_an_error_even_beside_a_good_one():
    for path, cause in (("docs", "there is no test under docs"), ("t/none", "there is no t/none")):
        for arguments in ([path], ["t/api", path], ["system", path]):
            done = run("./run", "test", *arguments)
            equal(done.returncode, 1)
            contains(done.stderr, cause)


@test
def a_skip_says_why_and_under_ci_only_the_kernel_excuses_it():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "lacking_test.py")
        file.write_text(LACKING)
        by_hand, under_ci = run("t/exec", file), run("t/exec", file, CI="true")
    equal((by_hand.returncode, under_ci.returncode), (0, 1))
    contains(by_hand.stderr, f"SKIPPED 1 of 2 in {file}: install the program")
    contains(under_ci.stdout, "not ok 1 - lacks a program\nok 2 - lacks a kernel feature # SKIP")


main()
