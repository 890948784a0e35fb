"""Two users with only a login run PySpark at once, on a real one-host Slurm with real MUNGE."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from one_host import enter_slurm, need_slurm

from lib.certificate import TLS, make_certificate
from lib.lua import config_of
from lib.people import (
    IN_NAMESPACE,
    Login,
    can_read,
    check_apart,
    home_of,
    main_with_people,
    need_people,
    programs,
)
from lib.server import Server
from lib.spark import PATIENCE, SMALL, SMALL_JVM, SPARK_4, launch_options
from lib.tap import contains, equal, test, wait_for

ACCOUNTS = {"ada": "physics", "bob": "chem-2"}
TERMS = {
    "ada": ["--pool", "quick", "--walltime", "00:40:00"],
    "bob": ["--conf", "spark.damper.walltime=30min"],
}
TENANT = {"unix_groups": ["spark"], "run_as_caller": True, "queues": ["*"], "allocators": ["slurm"]}

JOB = """
import os, pwd, time
from pyspark import SparkContext

def me():
    return pwd.getpwuid(os.getuid())

def task(_):
    open(f"{me().pw_dir}/started", "w").close()
    while not os.path.exists(f"{me().pw_dir}/release"):
        time.sleep(0.1)
    return me().pw_name

with SparkContext() as context:
    print("driver", me().pw_name, "tasks", context.parallelize([0], 1).map(task).collect())
"""


def mount(*words):
    subprocess.run(["mount", *words], check=True)


def install_spark():
    """Where every user can reach it, with the site's defaults."""
    home = Path("/run/spark")
    home.mkdir()
    mount("--bind", SPARK_4.home, home)
    shutil.copy(SPARK_4.connector, programs())
    defaults = SMALL | {"spark.executor.instances": 1, "spark.pyspark.python": "/usr/bin/python3"}
    defaults["spark.driver.defaultJavaOptions"] = " ".join(SMALL_JVM)
    lines = [f"{name} {value}\n" for name, value in defaults.items()]
    (programs() / "spark-defaults.conf").write_text("".join(lines))
    return home


def install_site_file(server, spark_home):
    layer = Path("/run/etc")
    (layer / "damper").mkdir(parents=True)
    for name in "hosts", "passwd", "group":  # an overlay hides the mounts below it
        shutil.copy(f"/etc/{name}", layer)
    shutil.copy(server.folder / "tls.crt", layer / "damper/ca.crt")
    (layer / "damper/client.conf").write_text(
        f"# The server in Zürich\nurl = {server.url}\nca_file = /etc/damper/ca.crt  # its own\n"
        f"spark_home = {spark_home}\n",
        encoding="latin-1",
    )
    mount("-t", "overlay", "-o", f"lowerdir={layer}:/etc", "overlay", "/etc")


def queue():
    words = ["squeue", "--noheader", "--format=%u %a %P %l"]
    return sorted(subprocess.check_output(words, text=True).splitlines())


def login(name):
    site = {"PATH": "/usr/bin:/bin", "SLURM_CONF": os.environ["SLURM_CONF"]}
    return Login(name, SPARK_CONF_DIR=programs(), SPARK_LOCAL_IP="127.0.0.1", **site)


def await_task(name, submit, log):
    def has_started():
        assert submit.poll() is None, "the driver has ended"
        return (home_of(name) / "started").exists()

    try:
        wait_for(f"{name}'s task", has_started, PATIENCE)
    except AssertionError as error:
        raise AssertionError(f"{error}; jobs: {queue()}\n{log.read_text()[-4000:]}") from None


@test
def two_users_run_pyspark_at_once_each_as_itself_and_under_its_own_account():
    need_slurm()
    need_people()
    os.umask(0o022)
    spark_home, certificate, shared = install_spark(), make_certificate(), Path("/run/shared")
    shared.mkdir()
    options = {"spark_home": spark_home, "shared_dir": shared, "poll_interval": "200ms"}
    options["walltime"] = "50m"
    config = config_of(
        tenants={"hpc": TENANT},
        pools={"any": {"capacity": {"cpu": 4}}, "quick": {"queue": "urgent"}},
        allocators={"slurm": launch_options() | options | {"accounts": ["physics", "chem*"]}},
    )
    with Server(TLS + config, certificate.files, tls=certificate.trust) as server:
        install_site_file(server, spark_home)
        submits, logs = {}, {}
        for name, account in ACCOUNTS.items():
            (home_of(name) / "job.py").write_text(JOB)
            words = ["--wait", "--account", account, *TERMS[name], "job.py"]
            submits[name] = login(name).start("submit", *words)
            said = submits[name].stdout.readline() + submits[name].stdout.readline()
            assert said, submits[name].stderr.read()
            logs[name] = [Path(re.search("log: (.*)", said)[1])]
        for name in ACCOUNTS:
            await_task(name, submits[name], logs[name][0])
        equal(queue(), ["ada physics urgent 40:00"] * 2 + ["bob chem-2 main 30:00"] * 2)

        apps = {app["user"]: app["id"] for app in server.apps()}
        for name, app in apps.items():
            logs[name] += sorted(shared.glob(f"*/{app}.1/l[ao]*"))  # launch.sh and log
        for one, other in ("ada", "bob"), ("bob", "ada"):
            check_apart(login(one), apps[one], apps[other])
            equal([can_read(one, log) for log in logs[one]], [True] * 3)
            equal([can_read(one, log) for log in logs[other]], [False] * 3)
            contains(logs[one][1].read_text(), "_SPARK_AUTH_SECRET")  # so no other user can join
        contains(login("root").fails(5, "apps"), "root may not sign in")

        server.restart()  # which ends every token, so the drivers sign in again
        for name in ACCOUNTS:
            (home_of(name) / "release").touch()
        for name, submit in submits.items():
            submit.communicate(timeout=PATIENCE)
            contains(logs[name][0].read_text(), f"driver {name} tasks ['{name}']")
            assert "MUNGE:" not in logs[name][0].read_text()
            equal(submit.returncode, 0)
            equal(server.wait_app(apps[name], state="finished", live=0)["outcome"], "succeeded")


enter_slurm(IN_NAMESPACE)  # one-host makes the mount namespace
main_with_people()
