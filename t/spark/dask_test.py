"""A real Dask cluster and a real Spark job share one capacity."""

from lib.dask_cluster import Dask, dask_allocator
from lib.lua import lua
from lib.server import Server, counts
from lib.spark import HOLDABLE, Spark, launch_options
from lib.spark_scenarios import only_dynamic, two_queues
from lib.tap import equal, main, test


@test
def they_share_two_cores_through_a_guarantee_a_hold_and_a_resume_and_no_task_runs_twice():
    allocators = f"allocators = {{ process = {lua(launch_options())}, dask = {dask_allocator()} }}"
    with (
        Server(two_queues(1) + allocators) as server,
        Spark(server.url, server.token_file, only_dynamic("etl") | HOLDABLE) as spark,
        Dask(server, queue="ml") as dask,
    ):
        # Dask borrows Spark's core, and gives it back once the task on it has finished.
        first = dask.run(tasks=40)
        first.await_started(2)
        sums = spark.run(tasks=4)
        dask.await_paused(1)
        equal((counts(server.app(spark.id))["live"], len(dask.live())), (0, 2))
        first.release()
        sums.await_started(1)
        first.finish()
        equal(len(dask.live()), 1)

        # Spark is held in the middle of a stage, and Dask takes its core.
        later = dask.run(tasks=400)
        server.hold(spark.id)
        spark.await_log("Damper drains executor 1")
        sums.release()
        spark.await_app(server, state="held")
        spark.await_log(f'admin holds the app until "damper resume {spark.id}"')
        later.await_started(2)
        equal(sums.started(), [0])

        # The resume takes it back. Then Dask is held, and its worker keeps the results meanwhile.
        server.resume(spark.id)
        dask.await_paused(1)
        server.hold(dask.id, force=True)
        dask.await_paused(2)
        later.release()
        sums.finish()
        dask.await_app(state="draining", live=1)
        equal(len(later.started()), 2)
        server.resume(dask.id)
        later.finish()
        first.finish()

        spark.stop()
        dask.cluster.close()
        equal([app["outcome"] for app in server.apps()], ["succeeded"] * 2)


main()
