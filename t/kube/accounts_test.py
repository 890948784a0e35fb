"""Drivers' ServiceAccount tokens, through the real TokenReview."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

from lib.chart import Site
from lib.cluster import control_plane, runnable, use_own_control_plane
from lib.tap import equal, main, test, wait_for


def reviews(cluster):
    """How many the API server has answered."""
    pattern = r'^apiserver_request_total{.*resource="tokenreviews".*} (\d+)$'
    return sum(map(int, re.findall(pattern, cluster.kubectl("get", "--raw", "/metrics"), re.M)))


@test
def an_account_acts_as_its_tenant_and_is_reviewed_once():
    site = Site(control_plane())
    token = site.cluster.account_token(site.namespace, "spark")
    with site.server(store="sqlite") as server:
        driver, before = server.client(token), reviews(site.cluster)
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(driver.get, ["/v1/whoami"] * 24))
        me = {"role": "tenant", "user": f"{site.namespace}/spark", "tenant": "team"}
        me["allocators"] = {"direct": "direct", "external": "external"}
        equal(answers, [me] * 24)
        equal(reviews(site.cluster) - before, 1)

        equal(site.register(driver, "a")["user"], me["user"])
        server.register("admins")
        driver.refused(404, "GET", "/v1/apps/admins")
        driver.refused(403, "POST", "/v1/reload")
        assert token not in server.log()


@test
def a_pods_own_token_will_do():
    site = Site(control_plane())
    site.cluster.account_token(site.namespace, "spark")
    pod = runnable() | {"metadata": {"name": "driver"}}
    pod["spec"]["serviceAccountName"] = "spark"
    site.cluster.create(f"/api/v1/namespaces/{site.namespace}/pods", pod)
    bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "driver"}}}
    path = f"/api/v1/namespaces/{site.namespace}/serviceaccounts/spark/token"
    token = site.cluster.create(path, bound)["status"]["token"]
    with site.server() as server:
        equal(server.client(token).get("/v1/whoami")["tenant"], "team")


@test
def the_exact_account_outranks_its_namespace_and_a_reload_counts_at_once():
    site = Site(control_plane())
    rest = f"rest = {{ service_accounts = {{ '{site.namespace}/*' }}, queues = {{ '*' }}, "
    rest += "allocators = { 'external' } }"
    spark, other = (site.cluster.account_token(site.namespace, name) for name in ("spark", "other"))
    with site.server(tenants=site.tenants(rest)) as server:
        equal(server.client(spark).get("/v1/whoami")["tenant"], "team")
        equal(server.client(other).get("/v1/whoami")["tenant"], "rest")
        server.edit_config(rest, "")
        server.reload()
        server.client(other).refused(403, "GET", "/v1/whoami", saying=f"{site.namespace}/other")


@test
def with_a_store_of_its_own_it_reviews_only_web_tokens_and_rbac_makes_no_admin():
    site = Site(control_plane())
    forged = site.cluster.account_token(site.namespace, "spark")[:-8] + "AAAAAAAA"
    boss = site.cluster.account_token(site.namespace, "boss")
    role = ["--clusterrole=cluster-admin", f"--serviceaccount={site.namespace}:boss"]
    site.cluster.kubectl("create", "clusterrolebinding", site.own, *role)
    with site.server(store="sqlite") as server:
        before = reviews(site.cluster)
        for _ in range(3):
            server.client(forged).refused(401, "GET", "/v1/apps", saying="nor Kubernetes")
            server.client(site.cluster.token).refused(401, "GET", "/v1/apps")
        assert 1 <= reviews(site.cluster) - before < 3
        server.client(boss).refused(403, "GET", "/v1/apps", saying="no tenant has")


@test
def no_secret_of_another_form_is_reviewed_and_made_up_tokens_soon_are_not_either():
    site = Site(control_plane())
    token = site.cluster.account_token(site.namespace, "spark")
    with site.server() as server:
        before = reviews(site.cluster)
        server.client(server.token[:-1]).refused(401, "GET", "/v1/apps")
        server.client(server.token[:-1]).refused(401, "PUT", "/v1/apps/a", {})
        equal(reviews(site.cluster), before)

        driver, numbers = server.client(token), itertools.count()
        driver.get("/v1/whoami")

        def guess(_):
            return server.client(f"ey.made.up{next(numbers)}").request("GET", "/v1/apps").status

        with ThreadPoolExecutor(16) as pool:  # far fewer than may be under way at once
            wait_for("the bound", lambda: 429 in list(pool.map(guess, range(80))))
        equal(driver.get("/v1/whoami")["tenant"], "team")


@test
def a_review_that_fails_answers_503():
    site = Site(control_plane())
    token = site.cluster.account_token(site.namespace, "spark")
    site.cluster.kubectl("delete", "clusterrolebinding", f"damper:{site.own}:cluster")
    with site.server() as server:
        server.client(token).refused(503, "GET", "/v1/apps", saying="could not check the token")


use_own_control_plane()  # it counts the API server's token reviews
main()
