import pytest
from embedded import tiny

from thinkrelay.proto import relay_pb2 as wire


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("qwen3")


@pytest.fixture(scope="session")
def model(folder):
    return tiny.build(folder)


@pytest.fixture(scope="module")
async def plain(folder, model):
    async with tiny.running(folder, wire.ROLE_PLAIN) as engine:
        yield engine


@pytest.fixture(scope="module")
async def pair(folder, model):
    async with tiny.running(folder, wire.ROLE_PREFILL) as one, tiny.running(folder, wire.ROLE_DECODE) as two:
        yield one, two


@pytest.fixture(params=["plain", "pair"])
def answer(request, plain, pair):
    """Answers a task, once with one engine and once across a hand-off."""
    if request.param == "plain":
        return lambda task: tiny.generate(plain, task)
    return lambda task: tiny.relay(pair, task)
