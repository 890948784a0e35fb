"""Runs a command whose tests all use one control plane: t/exec t/cluster/share.py COMMAND..."""

import os
import signal
import subprocess
import sys

from lib.cluster import SHARED_FOLDER, control_plane, is_installed

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the control plane is stopped
if is_installed():  # or else each test says what is missing
    os.environ[SHARED_FOLDER] = str(control_plane().dir)
sys.exit(subprocess.call(sys.argv[1:]))
