#!/usr/bin/env python3
"""A driver that is not Spark: it runs the commands on its standard input, as many at once as Damper
grants, through the `external` allocator. Each command is one executor.

    export DAMPER_TOKEN=$(cat ~/.local/state/damper/admin.token)
    yes 'sleep 5' | head -20 | docs/driver.py my-run

DAMPER_URL names another server, and DAMPER_CA_FILE the authority of its certificate.
"""

import ipaddress
import json
import os
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any


def is_loopback(url: str) -> bool:
    host = urllib.parse.urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


# A bare HOST:PORT means plain HTTP only where the token stays on this machine.
URL = os.environ.get("DAMPER_URL", "127.0.0.1:7411")
if "://" not in URL:
    URL = f"http://{URL}" if is_loopback(f"//{URL}") else f"https://{URL}"


def connect() -> urllib.request.OpenerDirector:
    """It reads the authority's file each time, since that may be renewed."""
    handlers: list[urllib.request.BaseHandler] = []
    if URL.startswith("https://"):
        trust = ssl.create_default_context(cafile=os.environ.get("DAMPER_CA_FILE"))
        handlers.append(urllib.request.HTTPSHandler(context=trust))
    if is_loopback(URL):
        handlers.append(urllib.request.ProxyHandler({}))  # a proxy would see the token
    return urllib.request.build_opener(*handlers)


def call(method: str, path: str, body: Any = None) -> Any:
    """The app as it stands, or None when there is no room. Every write may be repeated."""
    headers = {"Authorization": f"Bearer {os.environ['DAMPER_TOKEN']}"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{URL}/v1/apps/{path}", data, headers, method=method)
    while True:
        try:
            with connect().open(request, timeout=60) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as refusal:
            error = json.load(refusal)["error"]
            if error["code"] == "no_room":
                return None
            if refusal.code not in (429, 503):
                sys.exit(error["message"])
        except OSError as error:
            print(f"waiting for {URL}: {error}", file=sys.stderr)
        time.sleep(1)


def run(id: str, commands: list[str]) -> bool:
    # A drain asks an executor to finish its work and leave, which these do anyway.
    features = {"decommission": True, "shuffle": "reliable"}
    profiles = {"0": {"resources": {"cpu": 1, "memory": "64Mi"}}}
    app = call("PUT", id, {"allocator": "external", "features": features, "profiles": profiles})
    waiting = list(enumerate(commands, 1))
    running: dict[int, subprocess.Popen[bytes]] = {}
    succeeded = True
    while waiting or running:
        if app["state"] in ("rejected", "finished"):
            sys.exit(f"{id} is {app['state']}: {app['reason']}")
        wanted = len(waiting) + len(running)
        app = call("PUT", f"{id}/demand", {"source": "inferred", "executors": {"0": wanted}})

        # Claim a slot before starting, and give it back only after the end.
        while waiting and call("PUT", f"{id}/executors/{waiting[0][0]}", {"state": "launching"}):
            number, command = waiting.pop(0)
            running[number] = subprocess.Popen(command, shell=True)
            app = call("PUT", f"{id}/executors/{number}", {"state": "running"})
        app = call("GET", f"{id}?after={app['version']}&wait=200ms")
        for number in [number for number, process in running.items() if process.poll() is not None]:
            succeeded &= running.pop(number).returncode == 0
            call("DELETE", f"{id}/executors/{number}")
    call("DELETE", id)
    return succeeded


if __name__ == "__main__":
    if len(sys.argv) != 2 or "DAMPER_TOKEN" not in os.environ:
        sys.exit(__doc__)
    sys.exit(0 if run(sys.argv[1], [line for line in sys.stdin if line.strip()]) else 1)
