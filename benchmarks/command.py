"""Start-up time and worker scaling, as ratios: python benchmarks/command.py"""

import statistics
import subprocess
import sys
import time

GRADAUDIT = [sys.executable, "-m", "gradaudit"]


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


if __name__ == "__main__":
    main()
