"""The plain launcher on a real one-host Slurm, with real Dask."""

import os
import tempfile

from one_host import enter_slurm, need_slurm

from lib.dask_cluster import Dask, dask_allocator
from lib.server import Server
from lib.tap import equal, main, test


def describe_job():
    return "SLURM_JOB_ID" in os.environ, os.path.samefile(os.environ["TMPDIR"], ".")


@test
def dasks_workers_are_jobs_that_reach_the_scheduler_by_its_name_and_leave_when_idle():
    need_slurm()
    with tempfile.TemporaryDirectory() as shared:
        allocator = dask_allocator(type="slurm", shared_dir=shared, poll_interval="200ms")
        config = f"capacity = {{ cpu = 2 }}, allocators = {{ dask = {allocator} }}"
        with Server(config) as server, Dask(server, memory="1Gi", walltime="30m") as dask:
            dask.cluster.adapt(idle_timeout=0)
            job = dask.run(tasks=40)
            job.await_started(2)
            equal([*dask.client.run(describe_job).values()], [(True, True)] * 2)
            job.finish()
            dask.await_app(live=1)
            job.finish()
            job.forget()
            dask.await_app(live=0, last_error=None)


enter_slurm()
main()
