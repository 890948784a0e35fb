"""What each allocator that launches executors must do. `site` is a lib.executors.Site."""

import math
import os
import subprocess
import time
from pathlib import Path

from lib.executors import other_user, profile
from lib.tap import contains, equal, wait_for


def check_private_files(site):
    """With umask 022, only the executors' user can read what they write as shuffle files."""
    os.umask(0o022)
    site.restart()
    public = site.make_folder("public", 0o1777)
    (usual,) = site.run("usual", 1, profile(secret="sesame"), features={})
    (served,) = site.run("served", 1, features={"shuffle": "service"})
    site.set_options(env=site.options["env"] | {"SPARK_LOCAL_DIRS": public})
    site.reload()
    (placed,) = site.run("placed", 1, features={})
    assert usual.env["SPARK_LOCAL_DIRS"] == usual.ask("pwd") and usual.ask("umask") == "0022"
    assert "SPARK_LOCAL_DIRS" not in served.env  # its files must outlive it
    assert placed.env["SPARK_LOCAL_DIRS"] == str(public)

    write = f"d=${{SPARK_LOCAL_DIRS:-{public}}}/blockmgr-$$; mkdir $d; echo rows >$d/a; echo $d/a"
    files = [Path(executor.ask(write)) for executor in (usual, served, placed)]
    root = site.options.get("shared_dir", site.state_dir)
    files += [path for path in root.glob("*/usual.1/*") if path.name in ("log", "launch.sh")]
    assert len(files) > 3
    other_user()
    for path in [site.folder / "executor", *files]:
        reading = subprocess.run(["cat", path], user="daemon", group="daemon", capture_output=True)
        assert path.exists() and (reading.returncode == 0) == (path not in files), path


def file_time(site):
    """Now, by the clock and in the milliseconds that an executor's start and end are noted in.
    That is the file system's clock, which runs up to a tick behind time.time()."""
    return site.write("now", "").stat().st_mtime_ns // 1_000_000 / 1000


def check_billed_for_its_run(site, executor):
    """For the only executor that the site has had, of one core."""
    (row,) = site.get("/v1/usage?by=app")["usage"]
    billed, ran = row["cpu_hours"] * 3600, executor["ended"] - executor["started"]
    assert ran > 0 and math.isclose(billed, ran, abs_tol=0.005), (row, executor)


def check_true_end(site, has_ended):
    """An executor that ends while the server is away is not billed for the time after that."""
    (executor,) = site.run("a", 1)
    site.demand("a", 0, "explicit")
    site.kill()
    before_end = file_time(site)
    executor.order("sleep 0.05; exit 0")  # so that the run has a length
    wait_for("its end to be recorded", has_ended)
    after_end = time.time()
    site.start()
    site.wait_app("a", live=0)
    found = site.executor("a", 1)
    assert before_end <= found["ended"] <= after_end, (before_end, found, after_end)
    check_billed_for_its_run(site, found)


def check_unreadable_folder(site, root):
    """It suspends its own app, whose executor is neither given up nor launched again."""
    (executor,) = site.run("a", 1)
    site.run("b", 1)
    site.stop()
    (record,) = root.glob("*/a.1/record.json")
    text = record.read_text()
    record.write_text("{")
    site.start()
    contains(site.wait_app("a", state="suspended", running=1)["reason"], "a.1/record.json")
    site.demand("b", 2, "explicit")
    site.wait_app("b", state="running", running=2)
    record.write_text(text)
    site.wait_app("a", state="running", running=1)
    equal(site.launched("a"), 1)
    site.finish("a")
    executor.wait_gone()
