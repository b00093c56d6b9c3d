import compileall
import gc
import os
from pathlib import Path

import pytest

# Before numpy loads. Tests run side by side, so a library's spare threads would only spin on another test's core.
for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Three frameworks and the workers share a GPU, and each of these two would take nearly all of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Most of a JAX test is spent compiling tiny programs.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# torch.compile would first try each vector instruction set in a new process, and start a pool of compilers.
for name in ("TORCHINDUCTOR_VEC_ISA_OK", "TORCHINDUCTOR_COMPILE_THREADS"):
    os.environ.setdefault(name, "1")


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.hasplugin("xdist"):
        parser.addoption("--dist", help="ignored without pytest-xdist")


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` must not import the other tests, which need TensorFlow and more."""
    tests = Path(__file__).parent
    if config.getoption("markexpr").partition(" and ")[0].strip() == "gpu" and collection_path.parent == tests:
        return collection_path.name != "gpu" or None
    return None


def pytest_collection_finish():
    """The frameworks' imports leave millions of objects, which every full collection would walk."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def compiled():
    """Spares each new process the compiling of the package, also where Python is told to write no bytecode."""
    compileall.compile_dir(Path(__file__).parents[1] / "gradaudit", quiet=2)


@pytest.fixture
def cli(tmp_path, compiled, request):
    """The real command, in a new process and an empty folder."""
    from tests.helpers import Cli

    return Cli(tmp_path, request.node.get_closest_marker("isolated") is not None)
