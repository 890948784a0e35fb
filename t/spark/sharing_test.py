"""Two real applications share one machine's cores, and its made-up GPUs."""

from lib.server import Server, counts
from lib.spark import DYNAMIC, HOLDABLE, Spark, process_allocator
from lib.tap import contains, equal, main, test

GPUS = ["0", "1", "2", "3"]


@test
def a_queue_gets_its_guarantee_back_from_a_borrower_and_no_task_fails():
    config = """capacity = { cpu = 2 },
        queues = { etl = { guaranteed = { cpu = 1 } }, ml = { guaranteed = { cpu = 1 } } },"""

    def submit(queue):
        # With nowhere else to go, shuffle data moves to the other executor on this host.
        no_fallback = {"spark.storage.decommission.fallbackStorage.path": None}
        conf = DYNAMIC | HOLDABLE | no_fallback | {"spark.damper.queue": queue}
        return Spark(server.url, server.token_file, conf)

    with Server(config + process_allocator()) as server, submit("etl") as etl, submit("ml") as ml:
        borrowing = etl.run(tasks=6)
        borrowing.release(0, 1)
        equal(borrowing.await_started(4), [0, 1, 2, 3])
        equal(etl.executors(), ["1", "2"])

        owed = ml.run(tasks=3)
        etl.await_app(server, drain=["2"])
        etl.await_log("Damper drains the executors [2]")
        equal(counts(server.app(ml.id))["live"], 0)

        borrowing.release(2, 3)
        owed.await_started(1)
        equal(borrowing.await_started(5), [0, 1, 2, 3, 4])
        for spark in (etl, ml):
            equal(counts(server.app(spark.id))["live"], 1)
        borrowing.finish()
        owed.finish()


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
