import anthropic
import openai
import pytest

from support.deployment import deploy


@pytest.fixture(scope="package")
async def d():
    async with deploy() as deployment:
        yield deployment


@pytest.fixture(scope="package")
async def gpt(d):
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="package")
async def claude(d):
    async with anthropic.AsyncAnthropic(base_url=d.url, api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
