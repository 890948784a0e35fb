"""Real Spark in cluster mode on the real node, with Damper making its executors' pods."""

from lib.cluster import IMAGE, main_on_node, node
from lib.server import Server, counts
from lib.spark import DYNAMIC, HOLDABLE, attempt
from lib.spark_on_node import ACCOUNT, SparkOnNode
from lib.spark_scenarios import CAP_FILES, CAP_POLICY, follow_an_edited_cap, hold_mid_stage
from lib.tap import contains, equal, test, wait_for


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
def a_second_profile_is_granted_separately_and_a_rejected_third_fails_only_its_job():
    policy = """return { scale = function(app, profile, ctx)
        if profile.id == "0" then return { cap = 1 } end
        return { cap = ctx.facts.large or 0, reason = "large ones are rationed" }
    end, admit = function(app)
        if app.profiles["2"] then return { reject = "two kinds are enough" } end
    end }"""
    with serve("direct", 'policies = { "./ration.lua" }', {"ration.lua": policy}) as server:
        with submit(server, DYNAMIC) as spark:
            small, large = spark.run(tasks=2), spark.run(tasks=2, cores=1)
            small.await_started(1)
            spark.await_log("not all executors of profile 1 are granted")
            profiles = server.app(spark.id)["profiles"]
            equal({id: each["granted"] for id, each in profiles.items()}, {"0": 1, "1": 0})
            equal(large.started(), [])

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
        outcomes, _ = attempt(server, mistakes | {"untidy": untidy}, conf, env)
        for message in mistakes:
            contains(outcomes[message].get("error", ""), message)
        equal(server.app(outcomes["untidy"]["id"])["state"], "finished")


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
