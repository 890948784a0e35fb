"""The PySpark application of the tests. It does what lib.spark asks through files in a folder.

NUMBER.order holds a function's name and arguments, and NUMBER.answer gets its result. Each order
has its own thread. Tasks wait on files too, so a test decides when each of them ends.
"""

import itertools
import json
import os
import sys
import threading
import time
from operator import add
from pathlib import Path

from pyspark import SparkContext, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder

FOLDER = Path(sys.argv[1])
KEYS = 3
ROWS_PER_TASK = 100
checkpoints = []


def publish(path, value):
    draft = path.with_name(f".{path.name}")
    draft.write_text(json.dumps(value))
    draft.rename(path)


def await_any(*paths):
    while not any(path.exists() for path in paths):
        if not FOLDER.exists():
            raise RuntimeError("the test is over")
        time.sleep(0.1)


def jvm_pid():
    """A worker's parent is Python's daemon, which is the JVM's child."""
    return int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])


def gated_task(folder, index, rows):
    task = TaskContext.get()
    gpus = task.resources()["gpu"].addresses if "gpu" in task.resources() else []
    record = {"index": index, "gpus": gpus, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
    record["pids"] = [os.getpid(), jvm_pid()]
    publish(folder / f"started.{task.taskAttemptId()}", record)
    await_any(folder / "release", folder / f"release.{index}")
    yield from ((row % KEYS, row) for row in rows)
    publish(folder / f"finished.{task.taskAttemptId()}", record)


def cached_in_halves(sc, folder, tasks):
    """Each task caches two blocks, and begins the second only once it is released."""

    def half(index, rows):
        if index % 2 == 0:
            return gated_task(folder, index // 2, rows)
        return ((row % KEYS, row) for row in rows)

    numbers = sc.parallelize(range(tasks * ROWS_PER_TASK), 2 * tasks)
    return numbers.mapPartitionsWithIndex(half).cache().coalesce(tasks)


def shuffle(sc, name, tasks, cores, cache):
    """Sums numbers by key: a stage of gated tasks, then one that reads what they wrote."""
    folder = FOLDER / name
    sc.setJobGroup(name, name)
    if cache:
        pairs = cached_in_halves(sc, folder, tasks)
    else:
        numbers = sc.parallelize(range(tasks * ROWS_PER_TASK), tasks)
        pairs = numbers.mapPartitionsWithIndex(lambda index, rows: gated_task(folder, index, rows))
    if cores:
        larger = ExecutorResourceRequests().cores(cores).memory("640m")
        pairs = pairs.withResources(ResourceProfileBuilder().require(larger).build)
    sums = sorted(pairs.reduceByKey(add, 1).collect())
    tracker = sc.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(name))
    stages = [tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds]
    return {
        "sums": [total for _, total in sums],
        "expected": [sum(range(key, tasks * ROWS_PER_TASK, KEYS)) for key in range(KEYS)],
        "failed_tasks": sum(stage.numFailedTasks for stage in stages if stage),
    }


def checkpoint(sc, name):
    """Cuts the lineage of 1,000 numbers. Its two tasks wait for each other, so each has a core."""
    folder = FOLDER / name
    folder.mkdir()

    def meet(index, rows):
        (folder / str(index)).touch()
        await_any(folder / str(1 - index))
        return rows

    numbers = sc.range(1000, numSlices=2).mapPartitionsWithIndex(meet)
    numbers.localCheckpoint()
    checkpoints.append(numbers)
    return count_checkpoint(sc)


def count_checkpoint(sc):
    """PySpark's count() would fuse with the function before the checkpoint, and bypass it."""
    count = len(checkpoints[-1].collect())
    assert checkpoints[-1].isCheckpointed()
    return count


def executors(sc):
    return sorted(sc._jsc.sc().getExecutorIds().mkString(" ").split(), key=int)


def kill(sc, executor):
    return sc._jsc.sc().killExecutor(executor)


def request_more(sc, count):
    return sc._jsc.sc().requestExecutors(count)


def obey(sc, number, name, arguments):
    known = (shuffle, checkpoint, count_checkpoint, executors, kill, request_more)
    orders = {order.__name__: order for order in known}
    try:
        answer = {"result": orders[name](sc, *arguments)}
    except Exception as error:
        answer = {"error": str(error)}
    publish(FOLDER / f"{number}.answer", answer)


def main():
    with SparkContext() as sc:
        publish(FOLDER / "id", sc.applicationId)
        for number in itertools.count():
            order = FOLDER / f"{number}.order"
            await_any(order, FOLDER / "stop")
            if not order.exists():
                return
            name, *arguments = json.loads(order.read_text())
            threading.Thread(target=obey, args=(sc, number, name, arguments), daemon=True).start()


main()
