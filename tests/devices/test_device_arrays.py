"""Long vectors in a framework's own tensors. That is for GPUs, so here a CPU is told to do the same."""

import math
from collections import Counter

import numpy as np
import pytest

from gradaudit import check, frameworks
from gradaudit.support import arrays
from gradaudit.support.device import array as device
from tests.frameworks import dialects
from tests.helpers import normal

SIZE = 2**16


def keep(monkeypatch, name):
    pytest.importorskip(name)
    backend = frameworks.load(name)
    monkeypatch.setattr(backend.context, "keeps_from", 1000)
    monkeypatch.setattr(backend.context, "free_memory", lambda: math.inf)
    return backend


def count_transfers(monkeypatch, backend):
    """The numbers that reach numpy, by either way."""
    brought, array, as_numpy, wrapped = Counter(), backend.array, device.DeviceArray.__array__, device._wrapped

    def counted(function):
        def call(*args, **kwargs):
            result = function(*args, **kwargs)
            brought["numbers"] += 0 if isinstance(result, device.DeviceArray) else result.size
            return result

        return call

    monkeypatch.setattr(backend, "array", counted(array))
    monkeypatch.setattr(device.DeviceArray, "__array__", counted(as_numpy))
    monkeypatch.setattr(device, "_wrapped", counted(wrapped))
    return brought


def written(a, b):
    whole = np.stack([a, b])
    row = whole[1]
    row[10:90][::2] += 1
    whole[0][a > 0] = 7
    whole[1, [3, 95]] = b[:2]
    np.subtract(a[:5], 1, out=row[:5])
    return np.concatenate([whole.ravel(), row])


EXPRESSIONS = [
    written,
    lambda a, b: np.where(np.isfinite(a), abs(a), 0) * b + 2,
    lambda a, b: np.fmin(np.maximum(b, 0.25), a) / (2 * np.frexp(b)[0]),
    lambda a, b: np.where(b > 0, np.uint8(3), (a < 0).astype(np.uint8)),
    lambda a, b: np.nan_to_num(a, posinf=0) @ np.stack([b, -b]).T,
    lambda a, b: np.max(a, where=np.isfinite(a), initial=0) + np.stack([b, b]).min(1, keepdims=True),
    lambda a, b: np.array([(b > 0).mean(), (b > 0).argmax(), np.count_nonzero(a > b), b.sum(where=b > 0)]),
    lambda a, b: b[np.flatnonzero(a > 0)] + b[a > 0],
    lambda a, b: np.maximum.accumulate(np.stack([b, -b, 2 * b])[::-1]),
    lambda a, b: np.bincount((b > 0).astype(np.uint8), minlength=3),
    lambda a, b: np.array([np.array_equal(a, a), np.array_equal(a, a, equal_nan=True), np.array_equal(b, b[1:])]),
    lambda a, b: np.roll(np.sign(a), 1) + np.zeros(a.size, like=a) + np.arange(a.size, like=a),
    lambda a, b: np.sort(b)[b.argsort()],  # neither is done on the device
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_device_array_gives_what_numpy_gives(name):
    pytest.importorskip(name)
    backend, a, b = frameworks.load(name), normal(200), normal(400)[200:].astype("float32")
    a[[4, 9, 11]] = np.nan, np.inf, 0
    with backend.context.session("cpu", False), np.errstate(all="ignore"):
        there = [device.placed(backend.can.library(), each.copy()) for each in (a, b)]
        for expression in EXPRESSIONS:
            got, want = np.asarray(expression(*there)), expression(a, b)
            np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(there[0])[0] = 1


@pytest.mark.slow
@pytest.mark.parametrize("dialect", [dialects.Torch, pytest.param(dialects.Jax, marks=pytest.mark.slow)])
def test_a_passing_check_brings_few_numbers_to_numpy(monkeypatch, dialect):
    brought = count_transfers(monkeypatch, keep(monkeypatch, dialect.name))
    f = dialect()
    result = check(f.sin, f.cast(f.tensor(normal(4, SIZE).astype("float32")), "bfloat16"))
    assert result.verdict == "pass" and result.judged > 0.999 * result.entries
    assert 0 < brought["numbers"] < 0.01 * result.entries


def lose_one(gradient):
    gradient[5, 77] = 0
    return gradient


FAULTS = {
    "none": (lambda gradient: gradient, "reverse"),
    "none, forward": (None, "forward"),
    "one entry": (lose_one, "reverse"),
    "a factor": (lambda gradient: gradient * 1.05, "reverse"),
    "a NaN": (lambda gradient: lose_one(gradient) / (gradient != 0), "reverse"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_verdict_and_the_diagnosis_are_those_of_numpy(monkeypatch, fault):
    pytest.importorskip("torch")
    f, (spoil, mode) = dialects.Torch(), FAULTS[fault]
    sine = f.with_backward(f.sin, lambda x, dy: spoil(dy * f.cos(x))) if spoil else f.sin

    def outcome():
        result = check(
            lambda x, gain: sine(x) * gain, normal(64, 1024), normal(1024), dtype="float16", backend="torch", mode=mode
        )
        return result.verdict, result.judged, result.diagnosis and (result.worst.index, result.diagnosis.patterns)

    want = outcome()
    keep(monkeypatch, "torch")
    monkeypatch.setattr(arrays, "_PIECE_ON_DEVICE", 40_000)
    assert outcome() == want
    assert want[0] == ("pass" if fault.startswith("none") else "fail")


def test_a_case_that_would_not_fit_stays_in_numpy(monkeypatch):
    backend = keep(monkeypatch, "torch")
    monkeypatch.setattr(backend.context, "free_memory", lambda: 10**7)
    assert backend.library_for(10**4) and not backend.library_for(10**6) and not backend.library_for(100)
