"""Finds the number below a hundred thousand whose Collatz sequence is the longest."""

from pyspark import SparkContext

LIMIT = 100_000


def steps(number: int) -> int:
    count = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        count += 1
    return count


with SparkContext(appName="collatz") as sc:
    most, start = sc.range(1, LIMIT, numSlices=4).map(lambda n: (steps(n), n)).max()
print(f"{start} takes {most} steps, the most below {LIMIT}")
