"""Agents' loops on one real vLLM engine and a trained model. `make test-vllm` runs this."""

from itertools import pairwise

import pytest

from support.deployment import until
from support.real_engines.granite import BLOCK_TOKENS, serve_granite
from support.real_engines.tool_loops import LangChain, OpenAiSdk, run_loop
from thinkrelay.diagnostics.capture import Capture, piece_bytes

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@pytest.fixture(scope="module")
async def fleet(captures):
    async with serve_granite("--capture", captures, "--capture-keep", "all", "--capture-requests") as fleet:
        yield fleet


async def capture_of(reply, folder):
    await until(lambda: any(folder.glob(f"[!.]*{reply.id}-0.json")))
    return Capture.loads(next(folder.glob(f"[!.]*{reply.id}-0.json")).read_bytes())


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", [OpenAiSdk, LangChain])
async def test_each_turn_extends_the_last_and_finds_it_cached(fleet, captures, client, streams, request):
    replies = await run_loop(client(fleet.url, streams), request.node.callspec.id)
    turns = [(reply, await capture_of(reply, captures)) for reply in replies]
    checked = 0
    for (last, before), (reply, capture) in pairwise(turns):
        turn, length = capture.request.last_turn, last.prompt_tokens + last.output_tokens
        print(f"{length} tokens, then {reply.cached_tokens} cached of {reply.prompt_tokens}: {turn}")
        if before.cut or any(decision.rule.endswith(("_recovered", "_cut")) for decision in before.decisions):
            continue
        checked += 1
        assert (turn.cause, turn.shared_tokens) == (None, length), before.returned
        written = b"".join(piece_bytes(piece) for _, piece in before.tokens).decode(errors="replace")
        assert capture.prompt.startswith(before.prompt + written)
        # The engine never reads the last token that it samples, so that one is in no cache.
        assert reply.cached_tokens >= (length - 1) // BLOCK_TOKENS * BLOCK_TOKENS
    assert checked >= 4
