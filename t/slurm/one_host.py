"""Runs a test file beside the real Slurm that the script one-host starts."""

import os
import sys

from lib.tap import CACHE, ROOT, need

INSIDE = "--beside-slurm"


def enter_slurm(*flags):
    """Starts this test file again under one-host, if it can. It returns there, or without Slurm."""
    if INSIDE not in sys.argv and os.geteuid() == 0 and (CACHE / "slurm/.ready").exists():
        script = ROOT / "t/slurm/one-host"
        os.execv(script, [script, sys.executable, os.path.abspath(sys.argv[0]), INSIDE, *flags])


def need_slurm():
    need(INSIDE in sys.argv, "run tools/setup/slurm, and this test as root")
