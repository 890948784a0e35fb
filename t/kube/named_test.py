"""Several allocators of one type, on one ledger. No node runs these pods."""

import re

from lib.cluster import control_plane
from lib.kube_proxy import deletes_pod
from lib.kube_site import Site, unschedulable
from lib.server import counts
from lib.tap import equal, main, test, wait_for

LABEL = "damper.dev/allocator"
NOBODY = "damper.dev/app=nobody"


class TwoOfAType(Site):
    """One allocator is named after the type, and the other is named `other`."""

    def config_text(self, config):
        second = f'allocators = {{ other = {{ type = "{self.allocator}" }},'
        return super().config_text(config).replace("allocators = {", second, 1)


def test_each_type(case):
    for kind in ("direct", "deployment", "statefulset"):

        def run(kind=kind):
            with TwoOfAType(control_plane(), 'capacity = { cpu = "30m" }', allocator=kind) as site:
                case(site)

        run.__name__ = f"{kind}_{case.__name__}"
        test(run)


def marks(site, app, count):
    pods = site.wait_pods(app, count).values()
    return {pod["metadata"]["uid"]: pod["metadata"]["labels"][LABEL] for pod in pods}


@test_each_type
def shares_the_capacity_and_each_keeps_to_its_own_pods(site):
    site.launch("a", 2)
    site.launch("b", 1, allocator="other")
    first, second = marks(site, "a", 2), marks(site, "b", 1)
    equal((set(first.values()), set(second.values())), ({site.allocator}, {"other"}))
    equal(counts(site.demand("b", 2))["granted"], 1)

    # Both list their pods anew. A stray of each shows when it has judged them all.
    labels = site.pods("b")["1"]["metadata"]["labels"] | {"damper.dev/app": "nobody"}
    site.kill()
    for name in (site.allocator, "other"):
        site.create_pod(f"stray-{name}", unschedulable(), labels | {LABEL: name})
    site.start()
    wait_for("the strays' removal", lambda: not site.cluster.pods(site.namespace, NOBODY))
    deleted = {request.route.rsplit("/", 1)[1] for request in site.proxy.seen(deletes_pod)}
    equal(deleted, {f"stray-{site.allocator}", "stray-other"})
    equal((marks(site, "a", 2), marks(site, "b", 1)), (first, second))

    site.finish("a")
    site.wait_pods("a", 0)
    grown = marks(site, "b", 2)
    assert second.items() < grown.items() and set(grown.values()) == {"other"}


def fnv1a(text):
    value = 14695981039346656037
    for byte in text.encode():
        value = (value ^ byte) * 1099511628211 % 2**64
    return value


@test
def a_deployment_of_an_allocator_named_after_its_type_keeps_its_released_name():
    with TwoOfAType(control_plane(), allocator="deployment") as site:
        site.launch("a", 1)
        metadata = site.wait_pods("a", 1)["1"]["metadata"]
        instance = metadata["labels"]["damper.dev/instance"]
        assert re.match(f"a-{fnv1a(f'{instance}/a/0') % 2**48:012x}-", metadata["name"])


@test
def a_pod_of_another_allocator_under_the_name_is_not_adopted():
    with TwoOfAType(control_plane()) as site:
        site.launch("a", 1)
        labels = site.wait_pods("a", 1)["1"]["metadata"]["labels"]
        labels |= {"damper.dev/app": "b", LABEL: "retired"}
        site.create_pod("b-exec-1", unschedulable(), labels)
        site.launch("b", 1, allocator="other")
        site.wait_executor("b", 1, state="gone", reason="another pod is named b-exec-1")


main()
