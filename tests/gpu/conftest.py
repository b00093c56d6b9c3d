import importlib.util

import pytest

from gradaudit import frameworks
from tests.frameworks.dialects import Jax, TensorFlow, Torch


def on_a_gpu(name):
    module = pytest.importorskip(name)
    if not frameworks.load(name).context.count("gpu"):
        pytest.skip(f"{name} sees no GPU")
    return module


@pytest.fixture(params=[TensorFlow, Torch, Jax], ids=lambda kind: kind.name)
def f(request):
    on_a_gpu(request.param.name)
    return request.param()


@pytest.fixture
def torch():
    return on_a_gpu("torch")


@pytest.fixture
def jax():
    return on_a_gpu("jax")


@pytest.fixture
def triton(torch):
    if not importlib.util.find_spec("triton"):
        pytest.skip("no Triton")
