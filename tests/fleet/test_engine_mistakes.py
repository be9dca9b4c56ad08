"""An engine that leaves the vocabulary, or writes past the answer's end, changes no answer."""

import json
import shutil

import pytest

from support import scripted
from support.deployment import deploy, model_folder, until
from support.turns import END
from thinkrelay.engines.protocol import EngineError
from thinkrelay.model import Model
from thinkrelay.proto import relay_pb2 as wire

WORDS = "Pay the gardener on the first day of each month, and never on any other day."
STEPS = pytest.mark.parametrize("step", [1, 7, 500])


@pytest.mark.parametrize("stream", [False, True])
async def test_an_unknown_id_is_the_workers_failure_and_another_writes_the_answer(stream):
    async with deploy(decode=2) as d:
        script = d.write(WORDS + END, pause=0.002)
        right = script.outputs
        script.outputs = [[*right[0][:4], d.model.embedding_size, *right[0][5:]]]

        async def mend(engine, position):
            script.outputs = right

        script.before_step = mend
        reply = await d.chat(stream=stream, explain=True)
        assert reply.summary == ("", WORDS, [], ["stop"])
        assert [one["outcome"] for one in reply.explain["choices"][0]["attempts"]] == ["failed", "stop"]
        assert [len(shim.engine.served) for shim in d.pool("decode")] == [1, 1]


async def test_an_unknown_id_among_the_logprobs_fails_too(monkeypatch):
    async with deploy() as d:
        unknown = scripted.wire.TokenLogprob(top_tokens=[d.model.embedding_size], top_logprobs=[-1])
        monkeypatch.setattr(scripted, "logprob", lambda token, task: unknown)
        d.write(WORDS + END)
        reply = await d.chat(logprobs=True, top_logprobs=1)
        assert (reply.status, reply.error["code"]) == (502, "worker_failed")


async def test_an_id_that_pads_the_embedding_has_no_text(tmp_path):
    folder = shutil.copytree(model_folder("qwen3"), tmp_path / "padded")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": config["vocab_size"] + 64}))
    async with deploy() as d:
        d.model = Model.load(folder, name="padded")
        await d.add_router()
        d.write(WORDS + END).outputs[0].insert(3, config["vocab_size"] + 63)
        assert (await d.chat()).summary == ("", WORDS, [], ["stop"])


@STEPS
@pytest.mark.parametrize("logprobs", [False, True])
async def test_the_token_limit_holds_whatever_the_engine_does(step, logprobs):
    async with deploy() as d:
        ids = d.write(WORDS * 20 + END, obeys_limit=False, step_tokens=step, pause=0.002).outputs[0]
        reply = await d.chat(max_tokens=14, stream=True, logprobs=logprobs)
        assert reply.summary == ("", d.model.decode(ids[:14]).strip(), [], ["length"])
        assert (reply.usage["completion_tokens"], len(reply.choices[0].logprobs)) == (14, 14 * logprobs)
        await until(lambda: not d.busy())


@STEPS
async def test_nothing_after_an_end_token_counts(step):
    async with deploy() as d:
        d.write(WORDS + END + WORDS, step_tokens=step, pause=0.002).outputs[0].append(10**7)
        reply = await d.chat()
        assert reply.summary == ("", WORDS, [], ["stop"])
        assert reply.usage["completion_tokens"] == len(d.encode(WORDS + END))


@pytest.mark.parametrize("outcome", [wire.OUTCOME_REJECTED, wire.OUTCOME_MISMATCH])
async def test_an_engines_complaint_names_the_served_model_and_no_folder(outcome):
    async def complain(*_):
        words = "`/weights/my model` has no '/srv/lora/a.bin' for #/properties/a at /inference/v1/generate."
        raise EngineError(outcome, words)

    async with deploy(engine={"model": "/weights/my model/"}) as d:
        d.write("Hi", before_step=complain)
        message = (await d.chat()).error["message"]
    assert "`test-model` has no '(path)' for #/properties/a at /inference/v1/generate." in message
