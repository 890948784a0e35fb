"""Makes and stops a context for each set of properties in a file, and records how each went."""

import json
import sys
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext


def start_as_sparkr_does(properties):
    """R's own side only calls this method, and always adds the variable in this form."""
    jvm = SparkContext._jvm
    master = jvm.System.getProperty("spark.master")
    no_jars = SparkContext._gateway.new_array(jvm.String, 0)
    variables = {"LD_LIBRARY_PATH": "$LD_LIBRARY_PATH:/usr/lib/R/lib"}
    create = jvm.org.apache.spark.api.r.RRDD.createSparkContext
    context = create(master, "r", "", no_jars, properties, variables)
    context.stop()
    return {"id": context.sc().applicationId()}


def attempt(name, properties):
    try:
        if name == "SparkR":
            return start_as_sparkr_does(properties)
        with SparkContext(conf=SparkConf().setAll(properties.items())) as sc:
            return {"id": sc.applicationId}
    except Py4JJavaError as error:
        return {"error": error.java_exception.toString()}


folder = Path(sys.argv[1])
attempts = json.loads((folder / "attempts").read_text())
outcomes = {name: attempt(name, properties) for name, properties in attempts.items()}
(folder / "outcomes").write_text(json.dumps(outcomes))
