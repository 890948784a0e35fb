"""Counts the primes below ten million by their last digit.

Each task first waits while the file named on the command line exists. That stands in for the hours
that a real job takes, and gives the demo time to hold it in mid-stage.
"""

import math
import sys
import time
from collections import Counter
from operator import add
from pathlib import Path

from pyspark import SparkContext

LIMIT = 10_000_000
TASKS = 20
SLICE = LIMIT // TASKS
PAUSE = Path(sys.argv[1])


def count_slice(start: int) -> Counter[int]:
    while PAUSE.exists():
        time.sleep(0.1)
    is_prime = bytearray([1]) * SLICE
    for factor in range(2, math.isqrt(start + SLICE) + 1):
        first = max(factor * factor - start, -start % factor)
        is_prime[first::factor] = bytes(len(range(first, SLICE, factor)))
    primes = (number for number, flag in enumerate(is_prime, start) if flag and number > 1)
    return Counter(prime % 10 for prime in primes)


with SparkContext(appName="primes") as sc:
    starts = sc.parallelize(range(0, LIMIT, SLICE), TASKS)
    counts = dict(sorted(starts.map(count_slice).reduce(add).items()))
print(f"{sum(counts.values())} primes below {LIMIT}; by last digit: {counts}")
