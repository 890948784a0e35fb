"""Runs the files of t/api again, with each server on the Kubernetes store."""

import os
import subprocess
from importlib.util import find_spec

from lib.chart import install_crd
from lib.cluster import SHARED_FOLDER, control_plane
from lib.tap import ROOT, main, need, test


def add_case(file):
    def case():
        need(find_spec("openapi_spec_validator"), "run tools/setup/api")
        install_crd(control_plane())
        variables = {"DAMPER_TEST_STORE": "kubernetes", SHARED_FOLDER: str(control_plane().dir)}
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
