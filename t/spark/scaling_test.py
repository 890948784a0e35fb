"""Real Spark on the process allocator: caps, holds, floors, and a server that goes away."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lib.certificate import TLS, make_certificate
from lib.server import Server, counts
from lib.spark import (
    DYNAMIC,
    HOLDABLE,
    PATIENCE,
    SMALL_JVM,
    SPARK_3,
    SPARK_4,
    Spark,
    process_allocator,
)
from lib.spark_scenarios import CAP_FILES, CAP_POLICY, follow_an_edited_cap, hold_mid_stage
from lib.tap import contains, equal, free_port, main, test, wait_for

ROOM = 'capacity = { cpu = 8, memory = "16Gi" },'
SECRET = "only-executors-may-know-this"
AUTHENTICATED = {"spark.authenticate": "true", "spark.authenticate.secret": SECRET}
TOKYO = {
    "spark.executor.defaultJavaOptions": "-Duser.language=ja",
    "spark.executor.extraJavaOptions": "-Duser.timezone=Asia/Tokyo '-Dnote=a b'",
}

FLOOR = "return { scale = function(app, profile, ctx) return { floor = ctx.facts.floor } end }"


@contextmanager
def shuffle_service(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = [*SMALL_JVM, f"-Dspark.shuffle.service.port={port}", "-cp", f"{SPARK_4.home}/jars/*"]
    command = ["java", *options, "org.apache.spark.deploy.ExternalShuffleService"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as service:
        try:
            wait_for("the shuffle service", listens, PATIENCE)
            yield
        finally:
            service.kill()


def executor(server, spark, id):
    return next(each for each in server.executors(spark.id) if each["id"] == id)


def await_executor(server, spark, id, **wanted):
    spark.wait_for(
        f"executor {id} to have {wanted}",
        lambda: wanted.items() <= executor(server, spark, id).items(),
    )


def check_java_options(spark):
    job = spark.run(tasks=1)
    job.await_started(1)
    _, jvm = job.running()[0]["pids"]
    arguments = Path(f"/proc/{jvm}/cmdline").read_text().split("\0")
    for flag in "-Duser.language=ja", "-Duser.timezone=Asia/Tokyo", "-Dnote=a b":
        contains(arguments, flag)
    job.finish()


@test
def a_job_follows_an_edited_cap_and_loses_no_work_to_a_hold():
    with Server(ROOM + CAP_POLICY + process_allocator(), CAP_FILES) as server:
        with Spark(
            server.url, server.token_file, DYNAMIC | HOLDABLE | AUTHENTICATED | TOKYO
        ) as spark:
            follow_an_edited_cap(server, spark)
            hold_mid_stage(server, spark)
            check_java_options(spark)

            spark.stop()
            app = spark.await_app(server, state="finished", live=0)
            assert "process has ended" not in app["reason"], "the driver did not finish it"
            for secret in (SECRET, server.token):
                assert secret not in spark.log() + server.log()


@test
def a_shuffle_service_keeps_the_work_of_a_held_job():
    port = free_port()
    conf = {"spark.shuffle.service.enabled": "true", "spark.shuffle.service.port": port}
    with (
        shuffle_service(port),
        Server(ROOM + CAP_POLICY + process_allocator(), CAP_FILES) as server,
    ):
        with Spark(server.url, server.token_file, DYNAMIC | conf) as spark:
            hold_mid_stage(server, spark)


@test
def spark_3_loses_no_work_to_a_hold():
    with Server(ROOM + CAP_POLICY + process_allocator(SPARK_3), CAP_FILES) as server:
        with Spark(server.url, server.token_file, DYNAMIC | HOLDABLE | TOKYO, SPARK_3) as spark:
            hold_mid_stage(server, spark)
            contains(spark.log(), "Running Spark version 3.5")
            check_java_options(spark)


@test
def a_static_app_of_three_that_kills_one_resumes_with_two():
    """The executors of the resume are then held again before they can register."""
    with Server(ROOM) as server:
        gate = server.write("gate", "")
        script = f'until [ -e {gate} ]; do sleep 0.1; done; exec "$0" "$@"'
        command = ["/bin/sh", "-c", script, str(SPARK_4.home / "bin/spark-class")]
        server.configure(ROOM + process_allocator(command=command))
        server.restart()
        conf = HOLDABLE | {"spark.executor.instances": 3}
        with Spark(server.url, server.token_file, conf) as spark:
            spark.await_executors(3)
            assert spark.call("kill", "2")
            app = spark.await_app(server, explicit=2, live=2)
            equal(counts(app)["inferred"], None)
            equal(spark.executors(), ["1", "3"])

            server.hold(spark.id)
            spark.await_app(server, state="held", live=0)
            gate.unlink()
            equal(counts(server.resume(spark.id))["target"], 2)

            spark.await_app(server, running=2)
            equal(server.hold(spark.id)["drain"], ["4", "5"])
            job = spark.run(tasks=2)
            gate.touch()
            spark.await_log("with ID 4")
            spark.await_log("with ID 5")
            job.release()
            spark.await_app(server, state="held", live=0)

            assert spark.call("request_more", 1)
            spark.await_app(server, explicit=3, target=0)
            server.put(f"/v1/apps/{spark.id}/override", {"executors": {"0": 1}})
            server.resume(spark.id)
            job.finish()


@test
def a_floor_outlasts_the_idle_timeout():
    config = ROOM + process_allocator() + 'policies = { "./floor.lua" }'
    conf = DYNAMIC | {"spark.dynamicAllocation.executorIdleTimeout": "3s"}
    with Server(config, {"floor.lua": FLOOR}) as server:
        server.put("/v1/facts/floor", 2)
        with Spark(server.url, server.token_file, conf) as spark:
            oldest_first = spark.await_executors(2)

            # That the timeout takes one shows that it has run out for the other too.
            server.put("/v1/facts/floor", 1)
            app = spark.await_app(server, live=1)
            equal(counts(app)["inferred"], 0)
            spark.await_log("removed due to idle timeout")
            (kept,) = spark.executors()
            assert kept in oldest_first
            spark.run(tasks=1).finish()
            equal(len(server.executors(spark.id)), 2)


@test
def an_app_runs_on_while_the_server_is_away_and_follows_its_new_credentials():
    config = ROOM + process_allocator() + TLS
    old, new = make_certificate(), make_certificate()
    files = old.files | {"ca.crt": old.cert}
    with Server(config, files, tls=old.trust) as server:
        conf = {
            "spark.executor.instances": 2,
            "spark.executor.heartbeatInterval": "1s",
            "spark.damper.caFile": server.folder / "ca.crt",
        }
        with Spark(server.url, server.token_file, conf) as spark:
            spark.await_executors(2)
            assert spark.await_app(server, active_jobs=0)["idle_since"]
            assert spark.call("kill", "1")
            spark.await_app(server, explicit=1, live=1)
            first = spark.run(tasks=1)
            spark.await_app(server, active_jobs=1, idle_since=None)
            first.await_started(1)
            await_executor(server, spark, "2", idle=False, host="127.0.0.1")
            spark.wait_for("its memory", lambda: executor(server, spark, "2")["memory_used"])

            server.kill()
            spark.await_log(f"Cannot follow Damper at {server.url}")
            first.finish()
            assert spark.call("request_more", 1)
            for name, text in (new.files | {"ca.crt": new.cert}).items():
                server.write(name, text)
            server.tls = new.trust
            server.token_file.unlink()  # so the server makes another
            server.start()
            spark.await_app(server, explicit=2, active_jobs=0)
            await_executor(server, spark, "2", state="running", idle=True)
            equal(spark.await_executors(2), ["2", "3"])

            # This is not stored and has not changed, so only a full report can bring it back.
            used = executor(server, spark, "2")["memory_used"]
            assert used > 1 << 20
            server.write("ca.crt", "half written")
            server.restart(kill=True)
            await_executor(server, spark, "2", memory_used=used, idle=True)

            doomed = spark.run(tasks=1)
            doomed.await_started(1)
            server.finish(spark.id)
            spark.await_log("Damper finished the app")
            assert doomed.error()
            spark.await_log("Successfully stopped SparkContext")


@test
def a_job_outlives_a_restore_and_a_suspension():
    config = ROOM + process_allocator()
    with Server(config + "queues = { etl = {} }") as server:
        conf = {"spark.executor.instances": 1, "spark.damper.queue": "etl"}
        with Spark(server.url, server.token_file, conf) as spark:
            spark.await_executors(1)
            copy = server.back_up()
            assert spark.call("kill", "1")
            spark.await_app(server, explicit=0, live=0)
            server.stop()
            server.restore(copy)
            server.wait_app(spark.id, timeout=30, explicit=0)  # well before the periodic resync
            spark.await_log("Damper has gone back to an earlier state")

            server.stop()
            server.configure(config + "queues = { other = {} }")
            server.start()
            spark.await_log("the app is suspended: queue etl is no longer in the config")
            server.configure(config + "queues = { etl = {} }")
            server.put(f"/v1/apps/{spark.id}/override", {"executors": {"0": 1}})
            spark.await_app(server, state="running")
            spark.run(tasks=1).finish()
            (only,) = spark.executors()
            assert int(only) > 1000, only
            equal(spark.log().count("the app is suspended"), 1)


def kill_executor_of_a_task(spark):
    """As -XX:OnOutOfMemoryError="kill -9 %p" does. Returns the task's job."""
    job = spark.run(tasks=1)
    job.await_started(1)
    _, jvm = job.running()[0]["pids"]
    os.kill(jvm, signal.SIGKILL)
    return job


@test
def a_crash_is_blamed_on_its_task_and_too_many_end_the_driver():
    conf = {"spark.executor.instances": 1, "spark.executor.maxNumFailures": 1}
    conf["spark.damper.allocator"] = "small"
    with Server(ROOM + process_allocator(name="small", type="process")) as server:
        with Spark(server.url, server.token_file, conf) as spark:
            error = kill_executor_of_a_task(spark).error()
            contains(error, "caused by one of the running tasks) Reason: exited with status 137")
            kill_executor_of_a_task(spark)
            equal(spark.await_exit(), 11)
            reason = server.app(spark.id)["reason"]
            equal(reason, "more than spark.executor.maxNumFailures (1) executors failed")


@test
def a_loss_while_the_server_is_away_is_blamed_on_no_task():
    with Server(ROOM + process_allocator()) as server:
        with Spark(server.url, server.token_file, {"spark.executor.instances": 1}) as spark:
            spark.await_executors(1)
            server.kill()
            job = kill_executor_of_a_task(spark)
            spark.await_log("Damper could not be reached to say why it was lost")
            server.start()
            job.await_started(2)
            job.finish(killed=[0])


main()
