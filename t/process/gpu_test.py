"""GPUs under the process allocator, with made-up addresses, and the shipped discovery script."""

import json
import subprocess
import tempfile
from pathlib import Path

from lib.cli import Shell
from lib.executors import NO_RETRY, Site, profile
from lib.server import counts
from lib.tap import ROOT, contains, equal, main, test, wait_for

SCRIPT = ROOT / "conf/discover-gpus.sh"
FOUR = {"resources": {"gpu": {"addresses": ["0", "1", "2", "3"]}}}


def visible(executors):
    return [executor.env["CUDA_VISIBLE_DEVICES"] for executor in executors]


@test
def executors_get_disjoint_addresses_and_keep_them_across_a_restart():
    with Site("process", FOUR) as site:
        (pair,) = site.run("a", 1, profile({"gpu": 2}))
        equal(visible([pair]), ["0,1"])
        equal(pair.arguments[-2:], ["--resourcesFile", "resources.json"])
        spark_id = {"componentName": "spark.executor", "resourceName": "gpu"}
        told = json.loads(pair.file("resources").read_text())
        equal(told, [{"id": spark_id, "addresses": ["0", "1"]}])

        site.restart(kill=True)
        equal(site.executor("a", 1)["addresses"], {"gpu": ["0", "1"]})
        equal(visible(site.run("b", 2, profile({"nvidia.com/gpu": 1}))), ["2", "3"])
        equal(visible(site.run("none", 1)), [""])

        site.finish("a")
        site.wait_app("a", live=0)
        site.demand("b", 4, "explicit")
        equal(visible(site.join("b", 4)), ["2", "3", "0", "1"])


@test
def two_allocators_give_no_address_out_twice():
    with Site("process", FOUR, **NO_RETRY) as site:
        site.add_allocator("big")
        site.add_allocator("bare", resources={})
        site.ask_for("a", 2, profile({"gpu": 1}))
        site.ask_for("b", 1, profile({"gpu": 1}), allocator="big")
        taken = visible(site.join("a", 2) + site.join("b", 1))
        site.restart(kill=True)
        taken += visible(site.run("c", 1, profile({"gpu": 1}), allocator="big"))
        equal(sorted(taken), ["0", "1", "2", "3"])

        site.run("d", 1, profile({"gpu": 1}), allocator="bare")
        site.report("d", [1], addresses={"gpu": ["0"]})
        contains(site.wait_error("d"), "share them out, with allocators.bare.resources.gpu")


SHOW_GPUS = """return { scale = function(app)
  local first = app.executors[1]
  return { cap = 1, reason = "on " .. table.concat(first and first.addresses.gpu or {}, "+") }
end }"""


@test
def policies_and_the_command_line_see_the_addresses():
    with Site("process", FOUR, files={"show.lua": SHOW_GPUS}, policies=["./show.lua"]) as site:
        site.ask_for("a", 2, profile({"gpu": 2}))
        site.join("a", 1)
        wait_for("the policy's reason", lambda: "on 0+1" in counts(site.app("a"))["reason"])
        contains(Shell(site)("executors", "a"), "0,1")


@test
def other_resources_have_addresses_too():
    with Site("process", {"resources": {"fpga": {"addresses": ["f0", "f1"]}}}) as site:
        executors = site.run("a", 2, profile({"fpga": 1}))
        told = [json.loads(executor.file("resources").read_text()) for executor in executors]
        equal([file[0]["addresses"] for file in told], [["f0"], ["f1"]])
        assert "CUDA_VISIBLE_DEVICES" not in executors[0].env


@test
def discovered_gpus_are_in_the_default_capacity():
    options = {"resources": {"gpu": {"discovery_script": SCRIPT}}}
    small = {"cpu": "100m", "memory": "16Mi"}
    with Site("process", options, env={"CUDA_VISIBLE_DEVICES": "5,7"}, capacity=None) as site:
        equal(counts(site.ask_for("a", 3, profile(small | {"gpu": 1})))["granted"], 2)
        equal(visible(site.join("a", 2)), ["5", "7"])


@test
def a_quota_counts_gpus_under_both_names():
    for name in "gpu", "nvidia.com/gpu":
        with Site("process", FOUR, queues={"default": {"max": {name: 3}}}) as site:
            equal(counts(site.ask_for("a", 1, profile({"gpu": 2})))["granted"], 1)
            equal(counts(site.ask_for("b", 2, profile({"nvidia.com/gpu": 1})))["granted"], 1)


@test
def too_few_free_addresses_are_reported_and_nothing_starts():
    with Site("process", FOUR, **NO_RETRY) as site:
        site.run("a", 1, profile({"gpu": 3}))
        site.ask_for("b", 1, profile({"gpu": 2}))
        contains(site.wait_error("b"), "an executor needs 2, and this machine has 4, with 1 free")
        equal(site.launched("b"), 0)


@test
def an_executor_that_found_too_few_is_removed():
    with Site("process", **NO_RETRY) as site:
        (executor,) = site.run("a", 1, profile({"nvidia.com/gpu": 2}))
        site.report("a", [1], addresses={"gpu": ["0"]})
        contains(site.wait_error("a"), "too few gpu addresses: it found 1 and needs 2")
        site.wait_app("a", live=0)
        assert not executor.is_running()
        equal(site.launched("a"), 1)


@test
def of_two_that_found_the_same_address_the_later_is_removed():
    with Site("process", **NO_RETRY) as site:
        (first,) = site.run("b", 1, profile({"gpu": 1}))
        site.report("b", [1], addresses={"gpu": ["0"]})
        site.restart()
        site.run("a", 2, profile({"gpu": 1}))
        site.report("a", [1], addresses={"gpu": ["1"]})
        site.report("a", [2], addresses={"gpu": ["0"]})
        contains(site.wait_error("a"), "executor 2: it found gpu 0, which another app's executor")
        site.wait_app("a", live=1)
        assert first.is_running()
        equal([site.launched("a"), counts(site.app("b"))["last_error"]], [2, None])


@test
def a_bad_inventory_is_named_at_the_start():
    script = {"discovery_script": "find"}
    for source, text, saying in [
        ({}, "", "either addresses or a discovery_script"),
        ({"addresses": ["0", "0"]}, "", "address 0 is listed twice"),
        ({"addresses": ["0,1"]}, "", "no comma"),
        (script, "echo no driver >&2; exit 9", "exited with status 9: no driver"),
        (script, "echo 0,1", 'must print {"name": "gpu"'),
        (script, """echo '{"name": "gpu", "addresses": [0]}'""", "must be a short string"),
    ]:
        with Site("process", capacity=None) as site:
            site.stop()
            site.write("find", f"#!/bin/sh\n{text}\n").chmod(0o755)
            site.set_options(resources={"gpu": source})
            contains(site.fails_to_start(), saying)
            site.set_options(resources=None)


@test
def a_discovery_script_may_print_a_byte_order_mark_and_crlf():
    with Site("process") as site:
        text = r"""printf '\357\273\277{"name": "gpu",\r\n "addresses": ["é"]}\r\n'"""
        site.write("find", f"#!/bin/sh\n{text}\n").chmod(0o755)
        site.set_options(resources={"gpu": {"discovery_script": "find"}})
        site.reload()
        equal(visible(site.run("a", 1, profile({"gpu": 1}))), ["é"])


def discover(nvidia_smi="exit 1", **env):
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "nvidia-smi")
        program.write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        program.chmod(0o755)
        env["PATH"] = f"{folder}:/usr/bin:/bin"
        return subprocess.run([SCRIPT], env=env, capture_output=True, text=True)


@test
def the_shipped_script_honours_cuda_visible_devices():
    for devices, addresses in [
        ("2,3", ["2", "3"]),
        ("GPU-8f6d, MIG-a/1/0", ["GPU-8f6d", "MIG-a/1/0"]),
        ("0,-1,2", ["0"]),
        ("", []),
        ("NoDevFiles", []),
        ('"*', []),
    ]:
        found = json.loads(discover("echo 0", CUDA_VISIBLE_DEVICES=devices).stdout)
        equal(found, {"name": "gpu", "addresses": addresses})
    equal(json.loads(discover("echo 0; echo 1").stdout)["addresses"], ["0", "1"])
    failure = discover()
    equal([failure.returncode, failure.stdout], [1, ""])
    contains(failure.stderr, "nvidia-smi failed")


main()
