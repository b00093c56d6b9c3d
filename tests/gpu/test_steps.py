"""`compare` and `check_step` on one GPU."""

import shlex
import sys

import pytest

from gradaudit import check_step
from tests.helpers import ROOT

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("words", [[], ["autocast"], ["dropout"]])
def test_check_step(torch, words):
    from tests.data import job

    def verdict(*more):
        model, step = job.build("cuda", "accumulate", *words, *more)
        result = check_step(step, model)
        return result.verdict, result.device

    assert (verdict(), verdict("faulty")) == (("pass", "gpu:0"), ("fail", "gpu:0"))


def test_compare_holds_a_gpu_against_the_cpu(torch, cli):
    job = [sys.executable, str(ROOT / "tests/data/job.py")]
    for words, code in ((["cuda", "accumulate"], 0), (["cuda", "accumulate", "faulty"], 1)):
        results = cli.results("compare", shlex.join(job), shlex.join(job + words), code=code, extras=True)
        assert {result["device"] for result in results} == {"gpu"}
