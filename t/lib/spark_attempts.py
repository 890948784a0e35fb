"""Makes and stops a context for each set of properties in a file, and records how each went."""

import json
import sys
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext


def attempt(properties):
    try:
        with SparkContext(conf=SparkConf().setAll(properties.items())) as sc:
            return {"id": sc.applicationId}
    except Py4JJavaError as error:
        return {"error": error.java_exception.toString()}


folder = Path(sys.argv[1])
attempts = json.loads((folder / "attempts").read_text())
outcomes = {name: attempt(properties) for name, properties in attempts.items()}
(folder / "outcomes").write_text(json.dumps(outcomes))
