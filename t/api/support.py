"""What the API's tests share. Their server holds every answer against the OpenAPI document."""

import json
import re
import sqlite3
from contextlib import closing, contextmanager

from lib import server as plain
from lib.tap import ROOT, Skip, need

try:
    import jsonschema
except ImportError:
    jsonschema = None

TENANTS = """
capacity = { cpu = 10 },
queues = { etl = {}, ml = { queues = { research = {} } }, shared = {} },
tenants = {
  data = { token_file = "data.token", queues = { "etl", "shared" }, namespaces = { "analytics" },
           allocators = { "external" } },
  hub = { token_file = "hub.token", queues = { "ml", "shared" }, allocators = { "external" },
          may_set_user = true, max_priority = 10 },
},
viewers = { oncall = { token_file = "oncall.token" } },
fact_writers = { prices = { token_file = "prices.token" } },
"""
TOKENS = {f"{name}.token": f"{name}-secret-token\n" for name in ["data", "hub", "oncall", "prices"]}


def _closed(schema):
    """The document allows for later fields. A test must fail on one that it does not describe."""
    if "properties" in schema:
        return schema | {"additionalProperties": False}
    return schema


SPEC = json.loads((ROOT / "core/sources/http/openapi.json").read_text(), object_hook=_closed)


def validate(value, schema):
    need(jsonschema, "run tools/setup/api")
    jsonschema.Draft202012Validator(schema | {"components": SPEC["components"]}).validate(value)


def validate_event(event):
    validate(event, {"$ref": "#/components/schemas/Event"})
    return event


def find_operation(method, target):
    for path, item in SPEC["paths"].items():
        if re.fullmatch(re.sub(r"{\w+}", "[^/]*", path), target.split("?")[0]):
            return item.get(method.lower())
    return None


def check_answer(method, target, body, answer):
    operation = find_operation(method, target)
    if answer.status != 200:
        validate(answer.body, {"$ref": "#/components/schemas/Error"})
    elif operation:
        response = operation["responses"]["200"]
        if "$ref" in response:
            response = SPEC["components"]["responses"][response["$ref"].split("/")[-1]]
        content = response["content"][answer.headers["Content-Type"].split(";")[0]]
        validate(answer.body, content["schema"])
        if body and not isinstance(body, bytes):
            validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
    else:
        assert not target.startswith("/v1/"), f"{method} {target} is not in the OpenAPI document"


class Server(plain.Server):
    def __init__(self, config="capacity = { cpu = 10 }", files=None, **options):
        super().__init__(config, TOKENS | (files or {}), **options)
        self.on_answer = check_answer

    def config_text(self, config):
        if "allocators = { external = " not in config:
            config = "allocators = { external = {} }, " + config
        return super().config_text(config)

    def as_(self, name):
        return self.client(TOKENS[f"{name}.token"].strip())

    @contextmanager
    def database(self):
        only_sqlite()
        with closing(sqlite3.connect(self.state_dir / "damper.db", isolation_level=None)) as store:
            yield store


def only_sqlite():
    if plain.STORE != "sqlite":
        raise Skip("it is about the SQLite store")


def events(client, query="after=0", headers=None):
    """The (id, event) pairs that the server has now."""
    text = client.request("GET", f"/v1/events?follow=false&{query}", headers=headers).body
    pairs = re.findall(r"^id: (\d+)\ndata: (.*)\n\n", text, re.MULTILINE)
    return [(int(id), validate_event(json.loads(data))) for id, data in pairs]


def profile(min=0, **resources):
    return {"0": {"resources": resources, "min": min}}


def has(whole, **parts):
    found = {key: whole[key] for key in parts}
    assert found == parts, f"expected {parts}, got {found} in {whole}"
