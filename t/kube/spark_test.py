"""Real Spark in cluster mode on the real node, with Damper making its executors' pods."""

from lib.cli import Shell
from lib.cluster import IMAGE, main_on_node, node, runnable
from lib.server import Server, counts
from lib.spark import DYNAMIC, HOLDABLE, attempt
from lib.spark_on_node import ACCOUNT, SparkOnNode
from lib.spark_scenarios import (
    CAP_FILES,
    CAP_POLICY,
    follow_an_edited_cap,
    give_back_a_guarantee,
    hold_mid_stage,
    only_dynamic,
    two_queues,
)
from lib.tap import contains, equal, test, wait_for

OPERATORS_IDS = ["nightly-0", "nightly-0", "ETL.v2-0", "taken-0"]


def serve(allocator, config="", files=None):
    kubernetes = f'kubernetes = {{ kubeconfig = "{node().kubeconfig}" }},'
    server = Server(f"{kubernetes} allocators = {{ {allocator} = {{}} }}, {config}", files)
    server.make_store()  # the node may still have pods of the last case's server
    return server


def submit(server, conf):
    return SparkOnNode(node(), node().namespace(), server.url, server.token_file, conf)


def await_no_executors(server, spark):
    spark.await_app(server, state="finished", live=0)
    wait_for("the executors' pods to go", lambda: not spark.executor_pods())


@test
def a_driver_that_cannot_create_pods_follows_a_cap_and_loses_no_work_to_a_hold():
    with serve("direct", CAP_POLICY, CAP_FILES) as server:
        with submit(server, DYNAMIC | HOLDABLE) as spark:
            account = f"--as=system:serviceaccount:{spark.namespace}:{ACCOUNT}"
            question = ["auth", "can-i", "create", "pods", "-n", spark.namespace, account]
            equal(node().kubectl(*question, check=False).stdout.strip(), "no")

            follow_an_edited_cap(server, spark)
            hold_mid_stage(server, spark)
            (pod,) = spark.executor_pods().values()
            equal([owner["name"] for owner in pod["metadata"]["ownerReferences"]], [spark.pod])
            equal(counts(server.app(spark.id))["resources"], {"cpu": 0.1, "memory": 896 << 20})

            spark.stop()
            await_no_executors(server, spark)
            assert "Forbidden" not in spark.log()


@test
def a_guarantee_comes_back_and_no_task_is_blamed_for_a_drain_or_an_eviction():
    with serve("direct", two_queues(0.1)) as server:
        with submit(server, only_dynamic("etl")) as etl, submit(server, only_dynamic("ml")) as ml:
            give_back_a_guarantee(server, etl, ml)
            ml.stop()

            # The status that a kubelet writes. It then kills the pod, as it would have before.
            job = etl.run(tasks=1)
            job.await_started(1)
            (pod,) = etl.executor_pods().values()
            mark = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
            mark["message"] = "The node is out of disk"
            evicted = {"phase": "Failed", "reason": "Evicted", "conditions": [mark]}
            path = f"/api/v1/namespaces/{etl.namespace}/pods/{pod['metadata']['name']}/status"
            node().patch(path, {"status": evicted})
            job.await_started(2)
            job.finish(killed=[0])
            etl.await_log("taken by kubernetes")
            contains(etl.log(), "The node is out of disk")


@test
def a_second_profile_is_granted_separately_and_a_rejected_third_fails_only_its_job():
    policy = """return { scale = function(app, profile, ctx)
        if profile.id == "0" then return { cap = 1 } end
        return { cap = ctx.facts.large or 0, reason = "large ones are rationed" }
    end, admit = function(app)
        if app.profiles["2"] then return { reject = "two kinds are enough" } end
    end }"""
    with serve("direct", 'policies = { "./ration.lua" }', {"ration.lua": policy}) as server:
        with submit(server, DYNAMIC | {"spark.kubernetes.allocation.maxPendingPods": 2}) as spark:
            small, large = spark.run(tasks=5), spark.run(tasks=5, cores=1)
            small.await_started(1)
            spark.await_log("not all executors of profile 1 are granted")
            profiles = server.app(spark.id)["profiles"]
            equal({id: each["granted"] for id, each in profiles.items()}, {"0": 1, "1": 0})
            equal(large.started(), [])
            spark.await_app(server, "0", requested=2)  # each may ask for one pod more than it has
            spark.await_app(server, "1", requested=1)

            contains(spark.run(tasks=1, cores=2).error(), "two kinds are enough")

            server.put("/v1/facts/large", 1)
            large.await_started(1)
            executors = server.executors(spark.id)
            equal([(each["id"], each["profile"]) for each in executors], [("1", "0"), ("2", "1")])
            pods = spark.executor_pods()
            sizes = [pods[id]["spec"]["containers"][0]["resources"]["limits"] for id in "12"]
            equal([size["memory"] for size in sizes], ["896Mi", "1Gi"])
            equal(profiles["1"]["resources"], {"cpu": 1, "memory": 1 << 30})
            small.finish()
            large.finish()


@test
def a_submit_in_client_mode_is_finished_or_fails_with_the_reason():
    policy = 'return { admit = function(app) return app.labels.bad and { reject = "not you" } end }'
    claim = "spark.kubernetes.executor.volumes.persistentVolumeClaim.scratch."
    mistakes = {
        "Damper rejected the app: not you": {"spark.damper.label.bad": "yes"},
        "one of direct, deployment, statefulset": {"spark.damper.allocator": "process"},
        "there is no such pod": {"spark.kubernetes.driver.pod.name": "absent"},
        "its own PersistentVolumeClaim": {
            claim + "mount.path": "/scratch",
            claim + "options.claimName": "OnDemand",
            claim + "options.storageClass": "any",
            claim + "options.sizeLimit": "1Gi",
        },
    }
    untidy = {"spark.kubernetes.executor.deleteOnTermination": "false"}
    with serve("direct", 'policies = { "./gate.lua" }', {"gate.lua": policy}) as server:
        conf = {
            "spark.master": f"k8s://{node().url}",
            "spark.damper.url": server.url,
            "spark.kubernetes.allocation.pods.allocator": "dev.damper.spark.PodsAllocator",
            "spark.kubernetes.container.image": IMAGE,
            "spark.kubernetes.namespace": node().namespace(),
        }
        env = {"KUBECONFIG": str(node().kubeconfig)}
        runs = {f"run {n}": {"spark.app.id": id} for n, id in enumerate(OPERATORS_IDS)}
        profiles = {"0": {"template": runnable()}}
        server.register("taken-0", allocator="direct", namespace="default", profiles=profiles)
        outcomes, _ = attempt(server, mistakes | runs | {"untidy": untidy}, conf, env)
        for message in mistakes:
            contains(outcomes[message].get("error", ""), message)
        equal(server.app(outcomes["untidy"]["id"])["state"], "finished")

        equal([outcomes[name].get("id") for name in runs], OPERATORS_IDS)
        first, second = server.get("/v1/apps?label=spark-app-id=nightly-0")["apps"]
        equal(first["id"], "nightly-0")
        equal(Shell(server).json("app", "nightly-0")["id"], second["id"])
        equal(Shell(server).json("app", "ETL.v2-0")["id"][:9], "etl-v2-0-")
        equal(len(server.get("/v1/apps?search=taken-0")["apps"]), 2)


def scale_under_a_controller(allocator, kind, victim):
    conf = HOLDABLE | {"spark.damper.allocator": allocator, "spark.executor.instances": 2}
    with serve(allocator) as server, submit(server, conf) as spark:
        ids = spark.await_executors(2)
        pods = spark.executor_pods()
        equal(sorted(pods), ids)
        equal({pod["metadata"]["ownerReferences"][0]["kind"] for pod in pods.values()}, {kind})
        server.refused(422, "POST", f"/v1/apps/{spark.id}/hold", {}, saying=allocator)

        killed = victim(pods)
        assert spark.call("kill", killed)
        spark.await_app(server, explicit=1, live=1)
        (kept,) = set(ids) - {killed}
        spark.run(tasks=2).finish()
        equal(spark.executors(), [kept])
        equal(spark.executor_pods()[kept]["metadata"]["uid"], pods[kept]["metadata"]["uid"])

        spark.stop()
        await_no_executors(server, spark)


@test
def a_deployment_runs_executors_and_loses_the_one_that_the_driver_killed():
    scale_under_a_controller("deployment", "ReplicaSet", victim=min)


@test
def a_stateful_set_runs_executors_and_loses_its_last():
    def last(pods):
        return max(pods, key=lambda id: pods[id]["metadata"]["name"])

    scale_under_a_controller("statefulset", "StatefulSet", victim=last)


main_on_node()
