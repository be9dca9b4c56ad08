import os

import pytest
from compatibility.release import Side, check_out

from support.tools import ROOT


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    return check_out(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def new():
    return Side(ROOT, dict(os.environ))
