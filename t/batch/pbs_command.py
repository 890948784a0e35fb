#!/usr/bin/python3 -IS
"""qsub, qselect, qstat or qdel, by the name that it is run under. It asks stand_in.py."""

import _socket  # these two load in a tenth of the time of socket and json
import marshal
import os
import sys

folder, program = os.path.split(sys.argv[0])
takes_script = program == "qsub" and "--" not in sys.argv
server = _socket.socket(_socket.AF_UNIX)
server.connect(f"{folder}/socket")
with open(server.fileno(), "r+b", buffering=0, closefd=False) as stream:
    script = sys.stdin.read() if takes_script else None
    server.sendall(marshal.dumps((program, sys.argv[1:], dict(os.environ), script), 4))
    server.shutdown(_socket.SHUT_WR)
    status, output, errors = marshal.loads(stream.readall())
sys.stdout.write(output)
sys.stderr.write(errors)
sys.exit(status)
