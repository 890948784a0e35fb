"""The configs, policies and chart's values of the docs pass `damper check`."""

import json
import re

from support import Reader, all_blocks, check_each, is_chart_values, left_for

from lib.pages import example, select
from lib.prometheus import promtool
from lib.tap import ROOT, equal, main, need, test

try:
    import jsonschema
    import yaml
except ImportError:
    jsonschema = None

# What an example of a list of policies may take for granted.
SITE = "price = { cpu = 1 }, queues = { notebooks = {}, ml = { queues = { research = {} } } }"


def check(config, files=()):
    """A policy that the config names and the page does not show has no hooks."""
    with Reader() as reader:
        stubs = dict.fromkeys(re.findall(r'"\./(\w+\.lua)"', config), "return {}")
        for name, text in (stubs | dict(files) | {"damper.lua": config}).items():
            reader.write(name, text)
        reader.run("damper check --offline")


def check_lua(block):
    text = block.text
    if text.startswith("local policy"):
        check('return { policies = { "./shown.lua" } }', {"shown.lua": text})
    elif text.startswith('{ "'):
        check(f"return {{ {SITE}, policies = {{ {text} }} }}")
    elif text.startswith("policies ="):
        check(f"return {{ {SITE}, {text} }}")
    else:
        check(text if text.startswith("return") else f"return {{ {text} }}")


@test
def each_config_policy_and_part_of_a_config_passes_a_check():
    check_each(left_for("lua"), check_lua)


@test
def the_reference_has_a_policy_with_options_and_a_test_that_work():
    policy = example("policies.md", "lua", "damper.options")
    check('return { policies = { { "./shown.lua", cap = 1 } } }', {"shown.lua": policy})
    with Reader() as reader:
        reader.write("shown_test.lua", example("policies.md", "lua", "test("))
        reader.run("damper test")


@test
def the_reference_has_an_example_of_each_shipped_policy():
    entries = [b.text for b in select("policies.md", "lua") if b.text.startswith("{")]
    shipped = [path.stem for path in ROOT.glob("policies/*.lua") if "_test" not in path.name]
    equal(sorted(entry.split('"')[1] for entry in entries), sorted(shipped))


@test
def the_charts_values_fit_its_schema_and_their_config_passes_a_check():
    need(jsonschema, "run tools/setup/api")
    chart = ROOT / "conf/helm/damper"
    schema = json.loads((chart / "values.schema.json").read_text())
    defaults = yaml.safe_load((chart / "values.yaml").read_text())

    def merged(usual, given):
        if not (isinstance(usual, dict) and isinstance(given, dict)):
            return given
        return usual | {key: merged(usual.get(key), value) for key, value in given.items()}

    def check_values(block):
        values = merged(defaults, yaml.safe_load(block.text))
        jsonschema.validate(values, schema)
        check(values["config"], values["policies"] or {})

    check_each(list(filter(is_chart_values, all_blocks())), check_values)


@test
def prometheus_takes_the_scrape_config():
    with Reader() as reader:
        reader.write("damper.token", "token")
        text = example("monitoring.md", "yaml", "scrape_configs").replace("/etc/prometheus/", "")
        config = reader.write("prometheus.yml", text)
        promtool("check", "config", config)


main()
