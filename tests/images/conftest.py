import pytest

from support.deployment import deploy
from support.seeing import SEEING


@pytest.fixture(scope="package")
async def d():
    async with deploy(SEEING, decode=2) as deployment:
        yield deployment
