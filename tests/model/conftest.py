from functools import cache

import pytest

from support.models import build_model
from thinkrelay.model import Model


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda family: build_model(family, tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="package")
def model_of(folder_of):
    return cache(lambda family: Model.load(folder_of(family), name=family))
