"""The build keeps the layers apart: a folder compiles only against those above it."""

import json
import re
import shlex
import subprocess

from lib.tap import BUILD, ROOT, contains, main, test

COMMANDS = json.loads((BUILD / "compile_commands.json").read_text())


def include(folder, header):
    """What the compiler says of the include, with the flags of the folder's own files."""
    command = next(entry["command"] for entry in COMMANDS if f"/{folder}/" in entry["file"])
    compiler, *words = shlex.split(command[: command.index(" -o ")])
    return subprocess.run(
        [compiler, *words, "-E", "-xc", "-"],
        input=f'#include "{header}"\n',
        cwd=BUILD,
        capture_output=True,
        text=True,
        check=False,
    )


@test
def a_folder_sees_the_layers_above_it_and_its_own_inside():
    for folder, header in [
        ("core/engine", "base/text.h"),
        ("core/host", "host/internal.h"),
        ("core/stores/sqlite", "host/store.h"),
        ("core/allocators/batch", "allocators/launch/launch.h"),
    ]:
        result = include(folder, header)
        assert result.returncode == 0, result.stderr


@test
def a_wrong_include_fails_the_build():
    for folder, header in [
        ("core/engine", "base/os/file.h"),
        ("core/engine", "base/json/writer.h"),
        ("core/net/kube", "engine/engine.h"),
        ("bindings/lua", "host/host.h"),
        ("core/host", "config/load.h"),
        ("core/host", "engine/internal.h"),
        ("core/sources/http", "host/internal.h"),
        ("core/sources/http", "stores/sqlite/database.h"),
        ("core/allocators/process", "allocators/batch/scheduler.h"),
        ("core/config", "allocators/launch/launch.h"),
        ("core/offline", "server/server.h"),
    ]:
        assert (ROOT / "core" / header).is_file(), f"there is no core/{header}"
        contains(include(folder, header).stderr, f"{header}: No such file")


@test
def no_table_of_texts_has_a_hash_that_a_tenant_can_predict():
    sources = [*(ROOT / "core").rglob("*.c"), *(ROOT / "bindings").rglob("*.c")]
    weak = re.compile(r"g_hash_table_new\w*\(\s*g_str_hash")
    assert sources
    found = [str(source) for source in sources if weak.search(source.read_text())]
    assert not found, f"use text_table_create() in {found}"


main()
