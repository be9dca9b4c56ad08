"""vLLM's and SGLang's token routes, before scripted engines."""

import json
from importlib.metadata import version

import pytest

from support.deployment import MODEL, deploy
from support.scripted import fail_at
from support.seeing import PAD, SEEING, data_url, picture
from support.token_routes import ROUTES, SGLANG, VLLM, generate, send
from support.turns import END, turn
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.records.captures import CaptureConfig

PROMPT = "<|im_start|>user\nHé, how are you?"
ANSWER = f"One café two three four five six{END}"


@pytest.fixture(scope="module")
async def d():
    async with deploy(SEEING, decode=2) as deployment:
        yield deployment


@pytest.fixture(params=[(route, stream) for route in ROUTES for stream in (False, True)], ids=str)
def ask(d, request):
    route, stream = request.param
    return lambda **sampling: generate(d.http, d.url, route, d.encode(PROMPT), stream, **sampling)


def scores(ids):
    return [-token / 64 for token in ids]


async def test_ids_go_in_and_come_out_unparsed_with_their_logprobs(d, ask):
    script = d.write(turn(), step_tokens=3)
    answer, (ids,) = await ask(max_tokens=500), script.outputs
    assert (answer.ids, answer.logprobs, answer.reason) == (ids, scores(ids), "stop")
    assert list(script.prefills[0].prompt) == list(script.decodes[0].prompt) == d.encode(PROMPT)


async def test_an_answer_ends_at_its_limit_a_stop_token_or_a_stop_string(d, ask):
    (ids,) = d.write(ANSWER).outputs
    (three,) = d.encode(" three")
    to_three = ids[: ids.index(three) + 1]
    for sampling, expected in [
        ({"max_tokens": 2}, (ids[:2], "length", None)),
        ({"stop_token_ids": [three]}, (to_three, "stop", three)),
        ({"stop": " thr"}, (to_three, "stop", " thr")),
    ]:
        answer = await ask(**sampling)
        assert (answer.ids, answer.reason, answer.matched) == expected
        assert answer.logprobs == scores(answer.ids)


async def test_a_failover_loses_and_repeats_no_token(d, ask):
    script = d.write(ANSWER, before_step=fail_at(3))
    answer, (ids,) = await ask(), script.outputs
    assert (answer.ids, answer.logprobs, len(script.decodes)) == (ids, scores(ids), 2)


@pytest.mark.parametrize("at", [0, 3])
async def test_an_abort_ends_the_answer_and_nothing_is_sent_again(d, ask, at):
    script = d.write(ANSWER, before_step=fail_at(at, wire.OUTCOME_ABORTED))
    answer = await ask()
    assert (answer.ids, answer.reason, len(script.decodes)) == (script.outputs[0][:at], "abort", 1)


async def test_an_abort_of_prefill_gives_no_token(d, ask):
    script = d.write(ANSWER, before_prefill=fail_at(0, wire.OUTCOME_ABORTED))
    answer = await ask()
    assert (answer.ids, answer.reason, script.decodes) == ([], "abort", [])


async def test_the_checkpoints_defaults_do_not_skew_a_trainers_samples(d, ask, monkeypatch):
    monkeypatch.setitem(d.model.sampling_defaults, "top_k", 20)
    monkeypatch.setitem(d.model.sampling_defaults, "temperature", 0.6)
    script = d.write(ANSWER)
    await ask(top_p=0.5)
    sampling = script.decodes[0].sampling
    assert (sampling.temperature, sampling.top_k, sampling.top_p) == (1, 0, 0.5)


async def test_vllms_form_of_choices_alternatives_and_the_prompts_logprobs(d):
    prompt, script = d.encode(PROMPT), d.write(ANSWER, "Two")
    sampling = {"n": 2, "logprobs": 2, "prompt_logprobs": 1}
    _, (body,) = await send(
        d.http,
        d.url + VLLM,
        token_ids=prompt,
        sampling_params=sampling,
        return_token_ids=True,
        cache_salt="7",
    )
    assert [choice["token_ids"] for choice in body["choices"]] == script.outputs
    first, token = body["choices"][0]["logprobs"]["content"][0], script.outputs[0][0]
    assert (first["token"], first["token_id"], first["rank"]) == (f"token_id:{token}", token, 1)
    assert [other["token_id"] for other in first["top_logprobs"]] == [token, token + 1]
    assert body["prompt_token_ids"] == prompt and body["prompt_logprobs"][0] is None
    positions = zip(prompt[1:], body["prompt_logprobs"][1:], strict=True)
    assert [position[str(token)]["logprob"] for token, position in positions] == scores(prompt[1:])
    assert body["usage"]["completion_tokens"] == sum(map(len, script.outputs))
    assert script.decodes[-1].cache_salt


@pytest.mark.parametrize("start", [-1, 0, 3])
async def test_sglang_scores_a_prompt_from_any_token_on(d, start):
    prompt, _ = d.encode(PROMPT), d.write(ANSWER)
    asked = {"return_logprob": True, "logprob_start_len": start, "top_logprobs_num": 1}
    sampling = {"max_new_tokens": int(start < 0)}
    _, (body,) = await send(d.http, d.url + SGLANG, text=PROMPT, sampling_params=sampling, **asked)
    first, *later = prompt[start:]
    expected = [[None, first, None], *([-token / 64, token, None] for token in later)]
    assert body["meta_info"]["input_token_logprobs"] == expected
    assert len(body["meta_info"]["input_top_logprobs"]) == len(expected)
    assert body["meta_info"]["finish_reason"] == {"type": "length", "length": int(start < 0)}


async def test_sglang_answers_a_batch_with_a_list_and_keeps_the_end_token_if_asked(d):
    d.write(ANSWER, f"Two{END}")
    _, (answers,) = await send(d.http, d.url + SGLANG, text=["a", "b"], sampling_params=None)
    assert [answer["text"] for answer in answers] == [ANSWER.removesuffix(END), "Two"]
    sampling = {"no_stop_trim": True, "skip_special_tokens": False}
    _, ([answer],) = await send(d.http, d.url + SGLANG, input_ids=[[5]], sampling_params=sampling)
    assert answer["text"] == ANSWER


async def test_sglangs_stream_repeats_the_answer_at_a_cost_that_grows_with_its_length(d):
    (ids,) = d.write(" word" * 1500).outputs
    asked = {"input_ids": [5], "sampling_params": {"max_new_tokens": None}, "stream": True}
    _, chunks = await send(d.http, d.url + SGLANG, **asked)
    assert chunks[-1]["output_ids"] == ids
    assert all(chunk["text"] == " word" * len(chunk["output_ids"]) for chunk in chunks)
    assert sum(len(chunk["output_ids"]) for chunk in chunks) < 35 * len(ids)


async def test_images_reach_both_engines(d):
    red, blue, prompt = picture("red"), picture("blue"), d.encode(f"{PAD} and {PAD}")
    parts = [{"type": "image_url", "url": data_url(red)}, {"type": "image_url", "url": data_url(blue)}]
    for route, body in [
        (VLLM, {"token_ids": prompt, "content_parts": parts}),
        (SGLANG, {"input_ids": prompt, "image_data": [data_url(red), data_url(blue).partition(",")[2]]}),
    ]:
        script = d.write(ANSWER)
        assert (await send(d.http, d.url + route, **body))[0] == 200
        for task in (*script.prefills, *script.decodes):
            assert (list(task.prompt), [image.data for image in task.images]) == (prompt, [red, blue])


async def test_the_expanded_prompt_is_the_engines_also_after_a_failover(d):
    async def expand(engine, position):
        task = engine.served[-1]
        ids = [5, 7, 7, 7, *task.prompt[2:]]
        task.measured(len(ids), wire.ExpandedPrompt(ids=ids, image_offsets=[1], image_lengths=[3]))

    script = d.write(ANSWER, before_prefill=expand, before_step=fail_at(3))
    parts = [{"type": "image_url", "url": data_url(picture())}]
    asked = {"token_ids": [5, *d.encode(PAD), 6], "content_parts": parts, "return_token_ids": True}
    _, (body,) = await send(d.http, d.url + VLLM, **asked)
    assert [task.reports_prompt for task in script.prefills] == [True, True]
    assert body["prompt_token_ids"] == [5, 7, 7, 7, 6]
    assert body["mm_placeholders"] == {"image": [{"offset": 1, "length": 3}]}


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        (VLLM, {"token_ids": []}, "token_ids"),
        (VLLM, {"token_ids": [10**9]}, "token_ids"),
        (VLLM, {"token_ids": [5], "temperature": 0}, "temperature"),
        (VLLM, {"token_ids": [5], "features": {"mm_hashes": {}}}, "features"),
        (VLLM, {"token_ids": [5], "sampling_params": {"logprobs": -1}}, "sampling_params.logprobs"),
        (VLLM, {"token_ids": [5], "sampling_params": {"top_p": 3}}, "sampling_params.top_p"),
        (VLLM, {"token_ids": [5], "sampling_params": {"extra_args": {"a": 1}}}, "sampling_params.extra_args"),
        (SGLANG, {}, "input_ids"),
        (SGLANG, {"text": ""}, "text"),
        (SGLANG, {"text": "a", "image_data": data_url(picture())}, "text"),
        (SGLANG, {"text": PAD, "image_data": "/pictures/cat.png"}, "image_data[0]"),
        (SGLANG, {"text": "a", "sampling_params": {"max_new_tokens": 0}}, "sampling_params.max_new_tokens"),
        (SGLANG, {"text": "a", "sampling_params": {"json_schema": "{"}}, "sampling_params.json_schema"),
        (SGLANG, {"text": "a", "sampling_params": {"structural_tag": "{"}}, "sampling_params.structural_tag"),
        (SGLANG, {"text": "a", "sampling_params": {"ebnf": "a", "regex": "a"}}, "sampling_params.ebnf"),
        (SGLANG, {"text": "a", "sampling_params": {"ebnf": "root ::= 'a'"}}, "sampling_params.ebnf"),
    ],
)
async def test_a_refusal_names_the_field_as_the_route_does(d, route, body, field):
    status, (answer,) = await send(d.http, d.url + route, **body)
    assert (status, answer["error"]["param"]) == (400, field)


async def test_an_aborted_answer_is_captured(tmp_path):
    async with deploy(captures=CaptureConfig(tmp_path, share=1)) as d:
        d.write(ANSWER, before_step=fail_at(3, wire.OUTCOME_ABORTED))
        await generate(d.http, d.url, VLLM, [5])
    (file,) = tmp_path.rglob("*.json")
    assert json.loads(file.read_text())["request"]["api"] == "generate"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
async def test_chat_and_completions_score_their_prompts_as_vllm_does(d, path):
    script = d.write(f"\n</think>\n\n{ANSWER}")
    chat = {"messages": [{"role": "user", "content": "Hi"}], "thinking_token_budget": 0}
    given = {"model": MODEL, "prompt_logprobs": 0, **(chat if "chat" in path else {"prompt": PROMPT})}
    _, (body,) = await send(d.http, d.url + path, **given)
    positions = (body if "chat" in path else body["choices"][0])["prompt_logprobs"]
    prompt = list(script.prefills[0].prompt)
    assert positions[0] is None and [int(*position) for position in positions[1:]] == prompt[1:]
    assert len(prompt) == body["usage"]["prompt_tokens"] and body["choices"][0]["finish_reason"] == "stop"
    status, (body,) = await send(d.http, d.url + path, **given, stream=True)
    assert (status, body["error"]["param"]) == (400, "prompt_logprobs")


async def test_version(d):
    async with d.http.get(f"{d.url}/version") as response:
        assert await response.json() == {"version": version("thinkrelay")}
