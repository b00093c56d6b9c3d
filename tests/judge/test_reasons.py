"""A judgement can say why."""

import numpy as np
import pytest

from gradaudit.checks.reasons import reasons
from gradaudit.judge import principles
from gradaudit.judge.status import Status
from tests.helpers import normal
from tests.judge.by_hand import Kernel, elementwise, judge
from tests.judge.kernels import relu, sine, softmax, sqrt, tile


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("size", [3, 600])
@pytest.mark.parametrize("kernel", [relu, sqrt, sine.scaled(2)])
def test_every_entry_has_one_status(kernel, size, mode):
    checked = judge(kernel, np.resize([0, 1.5, -2], size), mode=mode)
    counts = checked.judgement.outcome.counts
    assert counts.total() == checked.result.entries == (9 if size == 3 else 600)
    assert counts[Status.RIGHT] + counts[Status.WRONG] == checked.result.judged
    assert Status.NOT_REACHED not in counts


@pytest.mark.parametrize(
    ("kernel", "x", "dtype", "words"),
    [
        (relu, [0, 1, -1], "float64", "1 of 9 entries were not judged: 1 at a kink"),
        (elementwise(np.log, np.reciprocal), [1e-5, 1], "float16", "1 too large for the dtype"),
        (elementwise(lambda x: np.sin(1e15 * x), np.zeros_like), [0.3], "float64", "1 too noisy in the oracle"),
        (elementwise(np.round, np.ones_like), [0.3], "float64", "1 on a staircase"),
    ],
)
def test_the_message_counts_entries_by_their_real_status(kernel, x, dtype, words):
    assert words in judge(kernel, x, dtype).result.reason


def test_values_that_are_left_out_are_not_called_infinite():
    floor = Kernel(lambda x: np.floor(10 * x), None)
    reason = judge(floor, [0.1], "float16", "value", reference=floor.forward).result.reason
    assert reason == "no finite value could be judged; 1 of 1 entries were not judged: 1 too sensitive to rounding"


def test_the_principle_that_decided_is_named():
    lines = reasons(judge(tile(20000), [0.3, 0.4], "float32"))
    assert any(label == "allowed" and text.startswith("kernel-noise: ") for label, text in lines), lines


def test_a_refused_oracle_is_named_with_its_cause():
    lines = reasons(judge(sine.only_in("float32"), [0.3], "float32"))
    float64, reference = (text for label, text in lines if label == "refused")
    assert float64.startswith("float64: it raised NotImplementedError: no float64 kernel")
    assert reference == "reference: none is declared"


def test_evidence_and_rulings_cannot_be_changed():
    ruling = judge(sine.scaled(2), [0.3, 0.4]).judgement.outcome.failure.ruling
    assert ruling.wrong.sum() == 2
    assert (ruling.evidence.status == Status.RIGHT).all()
    for array in (ruling.status, ruling.tolerance, ruling.evidence.numerical, ruling.evidence.theoretical):
        with pytest.raises(ValueError, match="read-only"):
            array[0, 0] = 0


def test_one_more_principle_changes_no_other_draw(monkeypatch):
    def greedy(miss, rng):
        yield 0 * rng.random(1000).sum()

    def drawn():
        rulings = judge(softmax, [3.65, -6.16], "float16").judgement.outcome.rulings()
        return [array.tolist() for ruling in rulings for array in (ruling.evidence.vectors, ruling.tolerance)]

    before = drawn()
    monkeypatch.setattr(principles, "PRINCIPLES", [greedy, *principles.PRINCIPLES])
    assert drawn() == before


@pytest.mark.parametrize("size", [3, 600])
def test_a_back_end_with_the_core_alone_tells_right_from_wrong(size):
    assert [judge(softmax.scaled(k), normal(size)).result.verdict for k in (1, 1.001)] == ["pass", "fail"]
