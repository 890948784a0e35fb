"""Two real applications share one machine's cores, and its made-up GPUs."""

from lib.lua import lua
from lib.server import Server
from lib.spark import HOLDABLE, Spark, launch_options, process_allocator
from lib.spark_scenarios import give_back_a_guarantee, only_dynamic, two_queues
from lib.tap import contains, equal, main, test

GPUS = ["0", "1", "2", "3"]


def with_external():
    """A line of config, for a rival that the test plays itself."""
    return f"allocators = {{ process = {lua(launch_options())}, external = {{}} }},"


@test
def a_queue_gets_its_guarantee_back_from_a_borrower_and_no_task_fails():
    def submit(queue):
        return Spark(server.url, server.token_file, only_dynamic(queue))

    with Server(two_queues(1) + process_allocator()) as server:
        with submit("etl") as etl, submit("ml") as ml:
            give_back_a_guarantee(server, etl, ml)
            ml.stop()

            # Halfway to a deadline its blocks begin to move, and its task can no longer cache.
            server.configure(two_queues(1) + process_allocator() + 'drain_timeout = "10s"')
            server.reload()
            job = etl.run(tasks=1, cache=True)
            job.await_started(1)
            (last,) = server.hold(etl.id, force=True)["drain"]
            log = server.state_dir / f"executors/{etl.id}.{last}/log"
            etl.wait_for("its blocks to move", lambda: "block migration" in log.read_text())
            job.release()
            etl.await_log("of cached blocks")
            server.resume(etl.id)
            job.finish(killed=[0])


@test
def a_local_checkpoint_outlives_a_rival_a_drain_of_its_last_holder_and_an_idle_hold():
    config = "capacity = { cpu = 2 }," + with_external()
    conf = HOLDABLE | {"spark.executor.instances": 2}

    def live():
        return [each for each in server.executors(spark.id) if each["state"] != "gone"]

    def await_pinned():
        def pinned():
            return [each["id"] for each in live() if each["pinned"]]

        (only,) = spark.wait_for("a pinned executor", pinned)
        return only

    with Server(config) as server, Spark(server.url, server.token_file, conf) as spark:
        equal(spark.call("checkpoint", "first"), 1000)
        spark.wait_for("blocks on both", lambda: sum(bool(each["cached"]) for each in live()) == 2)
        holder = await_pinned()

        server.register("rival")
        server.demand("rival", 1)
        spark.await_log("and no work was lost")
        equal(spark.executors(), [holder])
        equal(spark.call("count_checkpoint"), 1000)

        # A drain that crossed the report of the pin. It waits for an executor to move to.
        server.report(spark.id, [holder], "draining")
        spark.await_log("holds a local checkpoint that cannot move")
        equal(spark.call("count_checkpoint"), 1000)
        server.finish("rival")
        spark.wait_for("two new executors", lambda: spark.executors() == ["3", "4"])
        holder = await_pinned()

        server.configure(config + 'policies = { { "idle_hold", after = "1s" } }')
        server.reload()
        spark.await_app(server, target=0, live=1)
        equal([(each["id"], each["state"]) for each in live()], [(holder, "running")])
        equal(spark.call("count_checkpoint"), 1000)


@test
def a_job_without_decommissioning_gives_up_what_it_borrowed_and_no_task_is_blamed():
    config = """capacity = { cpu = 2 }, drain_timeout = "8s",
        queues = { etl = {}, ml = { guaranteed = { cpu = 2 } } },"""
    conf = only_dynamic("etl") | {"spark.decommission.enabled": "false"}
    with Server(config + with_external()) as server:
        with Spark(server.url, server.token_file, conf) as spark:
            job = spark.run(tasks=3)
            equal(job.await_started(2), [0, 1])
            hold = f"/v1/apps/{spark.id}/hold"
            server.refused(422, "POST", hold, {}, saying="spark.decommission.enabled")

            server.register("owed", queue="ml")
            server.demand("owed", 2)
            for id in "12":
                spark.await_log(f"Damper drains executor {id}")
            job.release(0)
            spark.await_log("at the cost of the shuffle output of 1 task(s)")
            spark.await_log("at the cost of 1 running task(s)")
            server.wait_app("owed", granted=2)
            equal(job.started(), [0, 1])
            contains(spark.log(), "taken by Damper: ")

            server.finish("owed")
            job.finish(killed=[1], recomputed=[0])


@test
def two_apps_share_four_gpus_and_no_two_tasks_see_the_same_one():
    config = "capacity = { cpu = 8, gpu = 4 }," + process_allocator(
        resources={"gpu": {"addresses": GPUS}}
    )

    def submit(executors):
        conf = {
            "spark.executor.instances": executors,
            "spark.executor.cores": 2,
            "spark.executor.resource.gpu.amount": 2,
            "spark.task.resource.gpu.amount": 1,
        }
        return Spark(server.url, server.token_file, conf)

    def reported(spark):
        running = [each for each in server.executors(spark.id) if each["state"] == "running"]
        return sorted(gpu for each in running for gpu in each["addresses"]["gpu"])

    def seen_by(job):
        for task in job.running():
            contains(task["visible"].split(","), task["gpus"][0])
        return sorted(gpu for task in job.running() for gpu in task["gpus"])

    with Server(config) as server, submit(1) as first:
        first.await_app(server, granted=1)
        with submit(2) as second:
            one, two = first.run(tasks=2), second.run(tasks=4)
            one.await_started(2)
            two.await_started(2)
            equal(sorted(seen_by(one) + seen_by(two)), GPUS)
            equal((reported(first), reported(second)), (seen_by(one), seen_by(two)))
            second.await_app(server, requested=2, granted=1)
            second.await_log("Damper: not all executors are granted")

            # The allocator has told of them too. Only the driver's next report can undo this.
            held = reported(first)
            server.report(first.id, ["1"], addresses={"gpu": ["8", "9"]})
            one.finish()
            first.wait_for("the driver's addresses", lambda: reported(first) == held)
            first.stop()
            two.await_started(4)
            equal(seen_by(two), GPUS)
            two.finish()


main()
