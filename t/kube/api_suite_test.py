"""Runs the files of t/api again, with each server on the Kubernetes store."""

import os
import subprocess

from lib.cluster import control_plane
from lib.kubernetes_store import FOLDER_VARIABLE
from lib.tap import ROOT, main, test


def add_case(file):
    def case():
        variables = {"DAMPER_TEST_STORE": "kubernetes", FOLDER_VARIABLE: str(control_plane().dir)}
        environment = os.environ | variables | {"TEST": ""}
        done = subprocess.run(
            [ROOT / "t/exec", file], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and "\nok 1 " in done.stdout, done.stdout + done.stderr
        print(
            f"# {done.stdout.count(chr(10) + 'ok ')} cases, {done.stdout.count('# SKIP')} skipped"
        )

    case.__name__ = file.stem.removesuffix("_test")
    test(case)


for path in sorted((ROOT / "t/api").glob("*_test.py")):
    add_case(path)

main()
