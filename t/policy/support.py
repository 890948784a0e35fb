"""What the tests of policies share."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from lib.cli import Shell


@contextmanager
def folder_of(files):
    """Yields a temporary folder that has these files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        yield Path(folder)


def printed(folder, *words, status=0):
    """Runs damper in the folder, and returns its standard output and then its standard error."""
    return "".join(Shell(cwd=folder).run(*words, status=status))
