"""Writes Python values as Lua, for a server's config."""

import json
from pathlib import Path


def lua(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"[{lua(k)}] = {lua(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "{ " + ", ".join(map(lua, value)) + " }"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def config_of(**keys):
    """For Server(). A key whose value is None is left out."""
    return ", ".join(f"{key} = {lua(value)}" for key, value in keys.items() if value is not None)
