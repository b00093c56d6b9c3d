"""Start-up time, worker scaling and the cost of a large case, as ratios: python benchmarks/command.py (Linux)"""

import json
import statistics
import subprocess
import sys
import time

GRADAUDIT = [sys.executable, "-m", "gradaudit"]
# In a process of its own, so that its peak memory is its alone.
LARGE = """
import json, resource, numpy as np, tensorflow as tf, gradaudit

def sine(wrong):
    keep = np.ones((rows, 1000), "float16")
    keep[wrong] = 0
    return tf.custom_gradient(lambda x: (tf.sin(x), lambda dy: dy * tf.cos(x) * tf.cast(keep, x.dtype)))

report = {}
for rows in (100, 1000, 100, 1000):  # the first of each size warms up
    x = np.random.default_rng(0).uniform(-1, 1, (rows, 1000))
    report[rows] = gradaudit.assert_gradients(sine(np.s_[:0]), x, dtype="float16").seconds
failure = gradaudit.check(sine((617, 382)), x, dtype="float16")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(json.dumps([report[1000], report[1000] / report[100], failure.worst.index, failure.seconds, peak]))
"""


def seconds(*command: object) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True)
    assert done.returncode in (0, 1), done.stderr  # a finding does not spoil a timing
    return time.perf_counter() - start


def main() -> None:
    commands = [[sys.executable, "-c", "import tensorflow"], [*GRADAUDIT, "run", "lrn", "--dtype", "float16"]]
    rounds = [[seconds(*command) for command in [*commands, [*GRADAUDIT, "--help"]]] for _ in range(3)]
    base, lrn, help_text = map(statistics.median, zip(*rounds, strict=True))
    print(f"import tensorflow: {base:.1f} s; run lrn: {lrn / base:.2f}x; --help: {help_text / base:.3f}x")

    sweep = [*GRADAUDIT, "run", "softmax", "selu", "conv2d", "--cases", 200]
    one, two = (seconds(*sweep, "--jobs", jobs) for jobs in (1, 2))
    print(f"a sweep of 4,000 cases: {one:.0f} s with one worker, {two:.0f} s with two: {one / two:.2f}x")

    output = subprocess.run([sys.executable, "-c", LARGE], check=True, capture_output=True).stdout
    passing, growth, index, failing, peak = json.loads(output)
    print(f"a million elements pass in {passing:.1f} s, which is {growth:.1f}x the time of a tenth as many")
    print(f"the wrong entry [617, 382] is named as {index} in {failing:.0f} s; the process peaks at {peak:.2f} GiB")


if __name__ == "__main__":
    main()
