import numpy as np
import pytest

from tests.findings.pages import Page, differences

torch = pytest.importorskip("torch")
PAGE = Page("torch")
pytestmark = [
    pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the page describes PyTorch 2.13"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
CLOSED_FORMS = {"`sgn` when its gradient is accumulated": 0}


def grad(f, x, dtype=torch.float64):
    x = np.asarray(x, complex if dtype.is_complex else float)
    return torch.tensor(differences(lambda x: f(torch.tensor(x)).real.sum().detach(), x, 2**-12))


@PAGE.each
def test_the_reproduction(title, code, gives, right):
    PAGE.reproduce(code, gives, right, lambda got: got.detach().to(torch.complex128).numpy())


@PAGE.each
def test_the_right_value(title, code, gives, right):
    PAGE.confirm(code, right, CLOSED_FORMS.get(title), grad=grad)
