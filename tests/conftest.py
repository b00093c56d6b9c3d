import os

import pytest

from tests.helpers import Cli

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture
def cli(tmp_path):
    """The real command, in a new process and an empty folder."""
    return Cli(tmp_path)
