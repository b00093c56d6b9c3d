import compileall
import gc
import os
from pathlib import Path

import pytest

# Before numpy loads. Tests run side by side, so a library's spare threads would only spin on another test's core.
for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# torch.compile would first try each vector instruction set in a new process, and start a pool of compilers.
for name in ("TORCHINDUCTOR_VEC_ISA_OK", "TORCHINDUCTOR_COMPILE_THREADS"):
    os.environ.setdefault(name, "1")


def pytest_collection_finish():
    """The frameworks' imports leave millions of objects, which every full collection would walk."""
    gc.freeze()


@pytest.fixture(scope="session")
def compiled():
    """Spares each new process the compiling of the package, also where Python is told to write no bytecode."""
    compileall.compile_dir(Path(__file__).parents[1] / "gradaudit", quiet=2)


@pytest.fixture
def cli(tmp_path, compiled):
    """The real command, in a new process and an empty folder."""
    from tests.helpers import Cli

    return Cli(tmp_path)
