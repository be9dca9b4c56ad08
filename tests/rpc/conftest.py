import pytest

from support.deployment import deploy


@pytest.fixture(scope="package")
async def d():
    async with deploy() as deployment:
        yield deployment
