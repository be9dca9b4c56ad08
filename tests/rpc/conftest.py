import grpc
import pytest

from support.deployment import deploy
from thinkrelay.client import AsyncClient
from thinkrelay.proto.api_pb2_grpc import ChatServiceStub, ParserServiceStub


@pytest.fixture(scope="module")
async def d():
    async with deploy() as deployment:
        yield deployment


@pytest.fixture
async def channel(d):
    async with grpc.aio.insecure_channel(d.grpc_address) as channel:
        yield channel


@pytest.fixture
def chat(channel):
    return ChatServiceStub(channel).Chat


@pytest.fixture
def parser_service(channel):
    return ParserServiceStub(channel)


@pytest.fixture
async def client(d):
    async with AsyncClient(d.grpc_address) as client:
        yield client
