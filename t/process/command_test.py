"""The executor's command: what the operator gives, what a driver may add, and whose it is."""

import json
import os
import shlex
import shutil
from pathlib import Path

from lib.executors import DRIVER_URL, NO_RETRY, Site, other_user, profile
from lib.tap import ROOT, contains, equal, main, test

BACKEND = "org.apache.spark.executor.CoarseGrainedExecutorBackend"
ODD = 'it\'s "é" $(touch x) `y` \\ ;'


@test
def the_command_has_the_drivers_values_as_plain_text():
    options = {"java_options": ["-Dtwo=a b"], "env": {"OMP_NUM_THREADS": "1"}}
    shape = profile(
        {"cpu": "1500m"},
        heap="600Mi",
        secret="sesame",
        properties={"spark.rpc.note": ODD},
        env={"ODD": ODD, "OMP_NUM_THREADS": "2", "PYTHONHASHSEED": "0"},
        java_options=["-Dlog={{APP_ID}} {{EXECUTOR_ID}}.log", "-Xss4m"],
    )
    with Site("process", options, env={"CLOUD_KEY": "the server's"}) as site:
        (executor,) = site.run("a", 1, shape)
        expected = f"{BACKEND} --driver-url {DRIVER_URL} --executor-id 1 --cores 2 --app-id a"
        equal(executor.arguments, [*expected.split(), "--resourceProfileId", "0"])
        env = executor.env
        equal(
            [env["ODD"], env["OMP_NUM_THREADS"], env["SPARK_EXECUTOR_MEMORY"]], [ODD, "1", "600m"]
        )
        flags = shlex.split(env["SPARK_EXECUTOR_OPTS"])
        equal(flags[-4:], [f"-Dspark.rpc.note={ODD}", "-Dlog=a 1.log", "-Xss4m", "-Dtwo=a b"])
        contains(flags, "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED")
        assert "CLOUD_KEY" not in env

        equal([name for name in env if "sesame" in env[name]], ["_SPARK_AUTH_SECRET"])
        supervisor = executor.ask("cat /proc/$PPID/cmdline /proc/$PPID/environ | tr '\\0' ' '")
        contains(supervisor, "damper supervise a.1")
        files = [path for path in site.state_dir.glob("executors/*/*") if path.is_file()]
        shown = [supervisor, site.log(), json.dumps([site.app("a"), site.executors("a")])]
        assert not any("sesame" in text for text in shown + [path.read_text() for path in files])


@test
def a_space_of_any_script_does_not_split_a_flag():
    """Spark's launcher splits at all that Java calls white space."""
    with Site("process") as site:
        (executor,) = site.run("a", 1, profile(java_options=["-Da=東\u3000-javaagent:a.jar\u2003"]))
        contains(executor.env["SPARK_EXECUTOR_OPTS"], " -Da=東\\\u3000-javaagent:a.jar\\\u2003")


@test
def the_heap_leaves_room_for_the_overhead():
    with Site("process") as site:
        for app, memory, heap in ("a", "1408Mi", "1024m"), ("b", "11Gi", "10240m"):
            (executor,) = site.run(app, 1, profile({"memory": memory}))
            equal(executor.env["SPARK_EXECUTOR_MEMORY"], heap)


@test
def cores_and_heap_are_charged_where_the_profile_leaves_them_out():
    with Site("process") as site:
        for app, resources, launch, charged in [
            ("a", {"memory": "1Gi"}, {"cores": 2}, {"cpu": 2, "memory": 1 << 30}),
            ("b", {"cpu": 1}, {"heap": "1Gi"}, {"cpu": 1, "memory": 1408 << 20}),
        ]:
            shape = profile(**launch) | {"resources": resources}
            for _ in "first", "again":
                answer = site.register(app, allocator="process", profiles={"0": shape})
                equal(answer["profiles"]["0"]["resources"], charged)
        huge = profile(cores=4096) | {"resources": {"memory": "1Gi"}}
        body = {"allocator": "process", "profiles": {"0": huge}}
        site.refused(422, "PUT", "/v1/apps/c", body, "needs 4096 cpu")


BAD_LAUNCHES = [
    ({"driver_url": None}, "launch.driver_url"),
    ({"driver_url": "--help"}, "HOST:PORT"),
    ({"driver_url": DRIVER_URL + " --cores 9"}, "HOST:PORT"),
    ({"driver_url": "spark://CoarseGrainedScheduler@h:70000"}, "HOST:PORT"),
    ({"driver_url": "spark://CoarseGrainedScheduler@[::1"}, "HOST:PORT"),
    ({"command": ["/bin/sh"]}, "command"),
    ({"cores": 0}, "launch.cores"),
    ({"cores": 64}, "more than the profile's cpu"),
    ({"heap": "2Gi"}, "more than the profile's memory"),
    ({"heap": 5}, "at least 1Mi"),
    ({"secret": 5}, "launch.secret"),
    ({"properties": {"java.class.path": "x"}}, "not the name of a Spark property"),
    ({"properties": {"spark.a -javaagent:x": "x"}}, "not the name of a Spark property"),
    ({"properties": {"spark.executor.extraJavaOptions": "-x"}}, "java_options"),
    ({"properties": {"spark.ssl.keyPassword": "x"}}, "would show"),
    ({"properties": {"spark.a": "x\ny"}}, "control character"),
    ({"env": {"A=B": "x"}}, "not the name of a variable"),
    ({"env": {"A": 1}}, "launch.env.A"),
    ({"env": {"TZ": "Asia/Tokyo"}}, "another value in the allocator's env"),
    ({"java_options": ["-Duser.timezone=Asia/Tokyo"]}, "another value in the allocator's java"),
    ({"java_options": ["-Ddb.password=x"]}, "-Ddb.password would show"),
    ({"java_options": ["-Da=x\ny"]}, "control character"),
    ({"java_options": ["-Djava.{{APP_ID}}.path=/x"]}, "placeholder in its name"),
    ({"java_options": ["-XX:{{APP_ID}}=7z"]}, "placeholder in its name"),
    ({"java_options": ["@flags.txt"]}, "expected JVM flags"),
    ({"java_options": [1]}, "expected JVM flags"),
    *[
        ({"java_options": [flag]}, "allow_java_options")
        for flag in "-javaagent:a.jar -Xmx9g -XX:MaxHeapSize=9g -XX:OnError=7z -cp "
        "-Djava.library.path=/x".split()
    ],
    *[
        ({"env": {name: "x"}}, "allow_env")
        for name in "LD_PRELOAD PATH JAVA_TOOL_OPTIONS _JAVA_OPTIONS JDK_JAVA_OPTIONS BASH_ENV "
        "SPARK_EXECUTOR_OPTS SPARK_HOME PYTHONPATH CUDA_VISIBLE_DEVICES".split()
    ],
]


@test
def bad_launch_values_are_refused_by_name():
    with Site("process", {"env": {"TZ": "UTC"}, "java_options": ["-Duser.timezone=UTC"]}) as site:

        def refused(saying, status=400, **fields):
            body = {"allocator": "process", "profiles": {"0": profile()}} | fields
            site.refused(status, "PUT", "/v1/apps/a", body, saying)

        for launch, saying in BAD_LAUNCHES:
            refused(saying, profiles={"0": profile(**launch)})
        refused("launch", profiles={"0": {"resources": {"cpu": 1}}})
        refused("numbers", profiles={"big": profile()})
        refused("driver.host", driver={"pid": 1})
        refused("driver.pid", driver={"pid": -1, "host": "h"})
        large = profile(env={f"A{n}": "x" * 8000 for n in range(9)})
        refused("larger than", 413, profiles={"0": large})
        equal(site.apps(), [])
        site.run("a", 1, profile(driver_url="spark://CoarseGrainedScheduler@[::1]:7077"))
        site.run("b", 1, profile(env={"TZ": "UTC"}, java_options=["-Duser.timezone=UTC"]))
        site.run("c", 1, profile(java_options=["-Xlog:gc:gc-{{APP_ID}}.log"]))


@test
def the_operator_may_allow_a_variable_and_a_flag():
    allowed = {"allow_env": ["LD_LIBRARY_*"], "allow_java_options": ["-javaagent:/opt/*"]}
    shape = profile(env={"LD_LIBRARY_PATH": "/opt/lib"}, java_options=["-javaagent:/opt/a.jar"])
    with Site("process", allowed) as site:
        (executor,) = site.run("a", 1, shape)
        equal(executor.env["LD_LIBRARY_PATH"], "/opt/lib")
        equal(shlex.split(executor.env["SPARK_EXECUTOR_OPTS"])[-1], "-javaagent:/opt/a.jar")


@test
def a_missing_command_is_named():
    with Site("process", {"command": ["/no/such/spark-class"]}, **NO_RETRY) as site:
        site.ask_for("a", 1)
        contains(site.wait_error("a"), "cannot run /no/such/spark-class: No such file")


def site_without_command():
    """With a Spark in the folder `pyspark` that nothing points to, and a PATH with no Python."""
    site = Site("process", **NO_RETRY)
    site.set_options(command=None)
    tools = site.make_folder("tools")
    for name in "env", "mkfifo", "timeout", "cat":
        (tools / name).symlink_to(shutil.which(name))
    site.write("pyspark/__init__.py", "")
    site.make_folder("pyspark/jars")
    site.write("pyspark/bin/spark-submit", "")
    shutil.copy(ROOT / "t/lib/executor", site.folder / "pyspark/bin/spark-class")
    site.env = {"PATH": str(tools), "SPARK_HOME": "", "PYTHONPATH": str(site.folder)}
    return site, tools, site.folder / "pyspark"


@test
def spark_is_found_by_spark_home_path_or_python():
    site, tools, home = site_without_command()
    with site:
        site.ask_for("none", 1)
        contains(site.wait_error("none"), "Spark was not found")

        (tools / "python3").symlink_to(os.path.realpath("/proc/self/exe"))
        equal(site.run("python", 1)[0].env["SPARK_HOME"], str(home))
        (tools / "python3").unlink()

        (tools / "spark-submit").symlink_to(home / "bin/spark-submit")
        equal(site.run("path", 1)[0].env["SPARK_HOME"], str(home))
        (tools / "spark-submit").unlink()

        site.env["SPARK_HOME"] = str(home)
        site.restart()
        equal(site.run("home", 1)[0].env["SPARK_HOME"], str(home))
        (home / "bin/spark-class").unlink()
        site.ask_for("broken", 1)
        contains(site.wait_error("broken"), "has no bin/spark-class")


@test
def a_tenants_executors_run_as_its_user():
    user = other_user()
    tenant = {"token_file": "data.token", "queues": ["*"], "allocators": ["process"]}
    tenants = {"data": tenant | {"run_as": user.pw_name}}
    token = "data-" + "0" * 32
    with Site("process", files={"data.token": token}, tenants=tenants) as site:
        (theirs,) = site.run("a", 1, client=site.client(token))
        ids = theirs.ask("id -u; id -ru; id -G; touch here && stat -c %u here").split()
        equal(ids, [str(n) for n in (user.pw_uid, user.pw_uid, user.pw_gid, user.pw_uid)])
        equal([theirs.env["USER"], theirs.env["HOME"]], [user.pw_name, user.pw_dir])
        equal(theirs.ask(f"test -r {site.token_file} || echo unreadable"), "unreadable")
        for path in ("/v1/apps/a", "/v1/apps/a/explain"):
            equal(site.get(path)["run_as"], user.pw_name)
        folder = Path(theirs.ask("pwd"))
        body = {"allocator": "process", "profiles": {"0": profile()}}
        refusal = "would run as root: set allocators.process.run_as"
        site.refused(403, "PUT", "/v1/apps/b", body, saying=refusal)
        site.set_options(run_as="root")
        site.reload()
        equal(site.run("b", 1)[0].ask("id -u"), "0")
        site.set_options(run_as=None)
        site.reload()
        site.ask_for("b", 2)
        contains(site.wait_error("b"), refusal)
        site.finish("b")
        site.set_options(run_as=user.pw_name)
        site.reload()
        equal(site.run("c", 1)[0].ask("id -u"), str(user.pw_uid))

        site.restart(kill=True)
        site.finish("a")
        site.wait_app("a", live=0)
        assert not theirs.is_running() and not folder.exists()


@test
def an_unknown_run_as_is_named():
    with Site("process", {"run_as": "no-such-user"}, **NO_RETRY) as site:
        site.ask_for("a", 1)
        contains(site.wait_error("a"), 'run_as: this machine has no user "no-such-user"')


main()
