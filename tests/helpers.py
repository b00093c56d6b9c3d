import json
import os
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

ROOT = Path(__file__).parents[1]
REAL_DTYPES = ["float16", "bfloat16", "float32", "float64"]
# The relative error in a gradient that must be caught in each dtype.
SMALLEST_FAULT = {"float64": 1e-8, "float32": 1e-5, "float16": 0.003, "bfloat16": 0.025}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def with_backward(forward, backward):
    """A TensorFlow function of one tensor whose gradient is `backward(x, dy)`."""
    import tensorflow as tf

    return tf.custom_gradient(lambda x: (forward(x), lambda dy: backward(x, tf.convert_to_tensor(dy))))


def tapped(fn, change, only=None):
    """`fn` with `change` applied to its first input's gradient; with `only`, in that dtype alone."""
    import tensorflow as tf

    tap = with_backward(tf.identity, lambda x, dy: change(dy) if only in (None, x.dtype.name) else dy)
    return lambda x, *args, **kwargs: fn(tap(x), *args, **kwargs)


def layer_norm(x):
    import tensorflow as tf

    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, -1, keepdims=True) + 1e-3)


def computing_in(dtype, fn):
    """`fn` as a kernel that casts whatever it is given, where that cannot be seen."""
    import tensorflow as tf

    def kernel(x):
        x.numpy()  # so it cannot be traced
        return tf.cast(fn(tf.cast(x, dtype)), x.dtype)

    return kernel


def times(factor):
    import tensorflow as tf

    return lambda g: tf.cast(tf.cast(g, tf.float64) * factor, g.dtype)


def without_entry(position):
    import tensorflow as tf

    def change(g):
        keep = np.ones(g.shape)
        keep.flat[position] = 0
        return g * tf.constant(keep, g.dtype)

    return change


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def environment(extras=False):
    """For a new process. Unless it needs the extras, it gets none of those that TensorFlow takes 2 s to import."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("TF_CPP_MIN_LOG_LEVEL", "FORCE_COLOR")}
    paths = [ROOT / "tests/data/plain_install"] * (not extras) + [ROOT / "tests/data/quick_start", ROOT]
    search = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    return inherited | {"COLUMNS": "80", "PYTHONPATH": search}


@cache
def _warm(*modules):
    command, env = [sys.executable, "-m", "tests.warm", *modules], environment("torch" in modules)
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Cli:
    def __init__(self, folder, is_isolated=False):
        self.folder, self.is_isolated = folder, is_isolated

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def start(self, *args, env=None, extras=False, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "gradaudit", *map(str, args)],
            cwd=self.folder,
            env=environment(extras) | (env or {}),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
            encoding="utf-8",
        )

    def __call__(self, *args, code=None, isolated=False, **options):
        """Cases run in the command's own process, unless its workers or its start are the subject."""
        args = list(map(str, args))
        is_plain = args[:1] in (["run"], ["replay"], ["report"], ["diff"]) and options.keys() <= {"extras"}
        is_plain |= "loaded" in options
        is_plain &= not {"--timeout", "--jobs", "-j"} & set(args)
        if is_plain and sys.platform == "linux" and not (isolated or self.is_isolated):
            returncode, stdout, stderr = self._forked(args, **options)
        else:
            returncode, stdout, stderr = self._started(args, **options)
        assert "Traceback" not in stderr, stderr
        assert code in (None, returncode), f"exit {returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, returncode, stdout, stderr)

    def _started(self, args, loaded=(), **options):
        process = self.start(*args, **options)
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.kill()
        return process.returncode, stdout, stderr

    def _forked(self, args, extras=False, loaded=()):
        server = _warm(*loaded or ("tensorflow", *["torch", "jax"] * extras))
        flags = ["--in-process"] * (args[0] in ("run", "replay"))
        with NamedTemporaryFile("r", encoding="utf-8") as out, NamedTemporaryFile("r", encoding="utf-8") as err:
            print(json.dumps([args + flags, str(self.folder), out.name, err.name]), file=server.stdin, flush=True)
            return int(server.stdout.readline()), out.read(), err.read()

    def results(self, *args, code, **options):
        return strict_json(self(*args, "--format", "json", code=code, **options).stdout)["results"]

    def refusal(self, *args, **options):
        """The one line with which the command exits 2."""
        done = self(*args, code=2, **options)
        assert done.stdout == ""
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def read(self, name):
        return strict_json((self.folder / name).read_text(encoding="utf-8"))


def audit(op, dtype, mode="reverse", execution="eager", cases=4, seed=0, **fields):
    """The results of some cases of a definition or a catalogue op, in this process."""
    from gradaudit.model.case import Case, Source
    from gradaudit.ops import catalogue, loading
    from gradaudit.sweep import execute

    op = catalogue.ops()[op] if isinstance(op, str) else op
    where = (op.name, Source(op.name), loading.backend_of(op), dtype, mode, execution)
    return [execute.run(Case(*where, seed=seed, number=number, **fields), op) for number in range(cases)]


def verdicts(results):
    return {result.verdict for result in results}
