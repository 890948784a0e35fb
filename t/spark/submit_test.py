"""How a submit begins: what it registers, why it waits, and how it fails. No executor starts."""

import socket
import subprocess

from lib.certificate import TLS, make_certificate
from lib.server import Server, counts
from lib.spark import DYNAMIC, HOLDABLE, SPARK_4, Spark, attempt, process_allocator
from lib.tap import ROOT, contains, equal, free_port, main, test

CONFIG = process_allocator() + 'policies = { "./gate.lua" }, queues = { default = {}, etl = {} },'
FILES = {
    "gate.lua": """return { admit = function(app, ctx)
        if app.labels.mood == "bad" then return { reject = "bad moods stay out" } end
        if app.labels.mood == "early" and not ctx.facts.open then
            return { wait = "we open at nine" }
        end
    end }"""
}


@test
def a_rejection_fails_the_submit_with_the_reason():
    with Server(CONFIG, FILES) as server:
        with Spark(server.url, server.token_file, {"spark.damper.label.mood": "bad"}) as spark:
            equal(spark.await_exit(), 1)
            contains(spark.log(), "Damper rejected the app: bad moods stay out")
        (app,) = server.apps()
        equal((app["state"], server.executors(app["id"])), ("rejected", []))


@test
def a_submit_waits_for_the_server_and_then_for_admission():
    with Server(CONFIG, FILES) as server:
        server.stop()
        conf = DYNAMIC | {"spark.damper.label.mood": "early", "spark.damper.startTimeout": "1h"}
        with Spark(server.url, server.token_file, conf) as spark:
            spark.await_log(f"Waiting up to 3600s for Damper at {server.url}: cannot connect")
            server.start()
            spark.await_log("Damper: the app is waiting: we open at nine")
            assert not (spark.folder / "id").exists()
            server.put("/v1/facts/open", True)
            equal(server.app(spark.id)["state"], "running")


@test
def the_registration_says_what_the_properties_say():
    holdable = {name: value.replace("{folder}", "/nowhere") for name, value in HOLDABLE.items()}
    features = {
        "plain": ({}, True, "local"),
        "service": ({"spark.shuffle.service.enabled": "true"}, True, "service"),
        "reliable": ({"spark.shuffle.sort.io.plugin.class": "ReliableShuffle"}, True, "reliable"),
        "fallback": (holdable, True, "fallback"),
        "no migration": (holdable | {"spark.storage.decommission.enabled": "false"}, True, "local"),
        "no shuffle blocks": (
            holdable | {"spark.storage.decommission.shuffleBlocks.enabled": "false"},
            True,
            "local",
        ),
        "no decommissioning": (holdable | {"spark.decommission.enabled": "false"}, False, "local"),
    }
    described = {
        "spark.app.name": "Café «nightly»",
        "spark.damper.queue": "etl",
        "spark.damper.priority": "-3",
        "spark.damper.user": "ana",
        "spark.damper.label.team": "data",
        "spark.damper.minExecutors": "1",
        "spark.damper.maxMemory": "6g",
        "spark.dynamicAllocation.maxExecutors": "7",
        "spark.executor.cores": "2",
        "spark.executor.memory": "4g",
        "spark.executor.pyspark.memory": "100m",
    }
    attempts = {name: case[0] for name, case in features.items()} | {"described": described}
    attempts["SparkR"] = {}
    with Server(CONFIG + 'capacity = { cpu = 8, memory = "16Gi" }', FILES) as server:
        javac = ["javac", "-proc:none", "-cp", f"{SPARK_4.home}/jars/*", "-d", server.folder]
        subprocess.run([*javac, ROOT / "t/spark/ReliableShuffle.java"], check=True)
        conf = {"spark.driver.extraClassPath": server.folder}
        from_environment = {"spark.master": "spark+damper://", "spark.damper.tokenFile": None}
        outcomes, _ = attempt(server, attempts, conf | from_environment, server.client_env())
        assert all("id" in outcome for outcome in outcomes.values()), outcomes
        apps = {name: server.app(outcome["id"]) for name, outcome in outcomes.items()}

    equal({app["state"] for app in apps.values()}, {"finished"})
    for name, (_, decommission, shuffle) in features.items():
        expected = {"decommission": decommission, "shuffle": shuffle}
        equal((name, apps[name]["features"]), (name, expected))
    equal(counts(apps["plain"])["resources"], {"cpu": 1, "memory": (512 + 384) << 20})
    equal(counts(apps["plain"])["max"], None)
    app, profile = apps["described"], counts(apps["described"])
    equal([app[key] for key in ("name", "queue", "user")], ["Café «nightly»", "etl", "ana"])
    equal((app["priority"], app["labels"]), (-3, {"team": "data"}))
    equal(profile["resources"], {"cpu": 2, "memory": (4096 + 1638 + 100) << 20})
    equal((profile["min"], profile["max"], profile["max_memory"]), (1, 7, 6 << 30))


@test
def the_flags_that_spark_submit_keeps_for_other_masters_work():
    flags = ["--num-executors", "10", "--queue=etl", "--total-executor-cores", "24"]
    attempts = {
        "flags": {},
        "few cores": {"spark.executor.cores": "4"},
        "the program's own": {"spark.executor.instances": "3", "spark.damper.queue": "default"},
        "dynamic": {"spark.dynamicAllocation.enabled": "true"},
    }
    conf = {"spark.dynamicAllocation.enabled": "false", "spark.executor.instances": 5}
    policy = """return { scale = function() return { cap = 0 } end, admit = function(app)
        if app.profiles["0"].requested == 0 then return { wait = "for its demand" } end
    end }"""
    with Server(CONFIG + "capacity = { cpu = 8 }", {"gate.lua": policy}) as server:
        outcomes, _ = attempt(server, attempts, conf, flags=flags)
        assert all("id" in outcome for outcome in outcomes.values()), outcomes
        apps = [server.app(outcomes[name]["id"]) for name in attempts]
    equal([app["queue"] for app in apps], ["etl", "etl", "default", "etl"])
    equal([counts(app)["max"] for app in apps], [24, 6, 24, 24])
    equal([counts(app)["requested"] for app in apps], [10, 6, 3, 10])


@test
def each_mistake_is_named_and_no_token_is_logged():
    with Server(CONFIG, FILES) as server:
        wrong = server.write("wrong.token", "a-wrong-token-of-a-plausible-length")
        two_lines = server.write("two.token", "first-half-of-a-token\nsecond-half-of-a-token")
        windows = server.write("windows.token", f"\ufeff{server.token}\r\n")
        closed = f"spark+damper://127.0.0.1:{free_port()}"
        # A name that is not a loopback address, although here it leads to one.
        hosts = server.write("hosts", f"127.0.0.1 localhost damper.test {socket.gethostname()}\n")
        far = f"spark+damper://damper.test:{server.port}"
        written_out = {"spark.master": f"spark+damper://http://damper.test:{server.port}"}
        fine = {"windows": {"tokenFile": str(windows)}, "plain HTTP": written_out}
        mistakes = {
            "unknown property spark.damper.qeue": {"qeue": "etl"},
            'priority must be a whole number, not "high"': {"priority": "high"},
            "startTimeout must be a time": {"startTimeout": "soon"},
            "one of process, pbs, slurm": {"allocator": "direct"},
            "this token may use: [process]": {"allocator": "bigmem"},
            "nonesuch": {"queue": "nonesuch"},
            "HTTP 401": {"tokenFile": str(wrong)},
            "must hold one token": {"tokenFile": str(two_lines)},
            "cannot read the token file": {"tokenFile": str(server.folder / "absent")},
            "cannot use the CA file": {"caFile": str(wrong)},
            "startTimeout (1s): we open at nine": {"label.mood": "early", "startTimeout": "1s"},
            "gave up after 1s": {"spark.master": closed, "startTimeout": "1s"},
            "address must look like": {"spark.master": "spark+damper://ftp://127.0.0.1:1"},
            "LD_PRELOAD": {"spark.executorEnv.LD_PRELOAD": "mine.so"},
            "use --jars in place of": {"spark.executor.extraClassPath": "mine.jar"},
            "extraLibraryPath sets it too": {"spark.executor.extraLibraryPath": "/opt/lib"},
            "-javaagent:a.jar is the": {"spark.executor.extraJavaOptions": "-javaagent:a.jar"},
            "less than the 2 core(s)": {"spark.cores.max": "1", "spark.executor.cores": "2"},
            "write its address with http://": {"spark.master": far, "startTimeout": "1s"},
        }
        attempts = {
            name: {k if k.startswith("spark.") else f"spark.damper.{k}": v for k, v in conf.items()}
            for name, conf in (mistakes | fine).items()
        }
        conf = {"spark.driver.extraJavaOptions": f"-Djdk.net.hosts.file={hosts}"}
        outcomes, log = attempt(server, attempts, conf)
        for message in mistakes:
            contains(outcomes[message].get("error", ""), message)
        for name in fine:
            assert "id" in outcomes[name], outcomes[name]
        assert not [app for app in server.apps() if app["state"] in ("waiting", "running")]
        for token in (server.token, wrong.read_text(), "half-of-a-token"):
            assert token not in log


@test
def tls_trusts_the_ca_file_and_the_local_token_is_found():
    own = make_certificate()
    with Server(CONFIG + TLS, FILES | own.files, tls=own.trust) as server:
        trusted = {"spark.damper.caFile": str(server.folder / "tls.crt")}
        other = server.write("other.crt", make_certificate().cert)
        (server.folder / "damper").symlink_to(server.state_dir)
        attempts = {
            "trusted": trusted,
            "no scheme": trusted | {"spark.master": f"spark+damper://127.0.0.1:{server.port}"},
            "another CA": {"spark.damper.caFile": str(other)},
            "no CA": {},
            "another name": trusted | {"spark.master": f"spark+damper://localhost:{server.port}"},
        }
        no_token = {"spark.damper.tokenFile": None}
        outcomes, _ = attempt(server, attempts, no_token, {"XDG_STATE_HOME": str(server.folder)})
        admitted = {outcomes[name].get("id") for name in ("trusted", "no scheme")}
        equal({app["id"] for app in server.apps()}, admitted)
        for name in ("another CA", "no CA", "another name"):
            contains(outcomes[name]["error"], "check spark.damper.caFile")


main()
