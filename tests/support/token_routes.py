"""A client of both token routes, which serves for the router and for an engine alike."""

import json
from dataclasses import dataclass

VLLM, SGLANG = ROUTES = "/inference/v1/generate", "/generate"


@dataclass
class Generated:
    ids: list
    logprobs: list
    reason: str
    matched: object
    spans: list


async def send(http, url, **body):
    """The status, and a stream's chunks or a list of the whole answer."""
    async with http.post(url, json=body) as response:
        if response.content_type != "text/event-stream":
            return response.status, [await response.json()]
        *chunks, last = (
            line[6:] for line in (await response.text()).split("\n") if line.startswith("data: ")
        )
        assert last == "[DONE]"
        return response.status, list(map(json.loads, chunks))


async def generate(http, url, route, ids, stream=False, **sampling):
    """`sampling` has vLLM's names."""
    if route == VLLM:
        body = {"token_ids": ids, "sampling_params": {"logprobs": 0, **sampling}}
    else:
        sampling = {name.replace("max_", "max_new_"): value for name, value in sampling.items()}
        body = {"input_ids": ids, "sampling_params": sampling, "return_logprob": True}
    status, chunks = await send(http, url + route, **body, stream=stream)
    assert status == 200 and "error" not in chunks[-1], chunks
    return _from_vllm(chunks) if route == VLLM else _from_sglang(chunks[-1])


def _from_vllm(chunks):
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    return Generated(
        [token for choice in choices for token in choice["token_ids"]],
        [entry["logprob"] for choice in choices for entry in choice["logprobs"]["content"]],
        choices[-1]["finish_reason"],
        choices[-1]["stop_reason"],
        _spans(choices[-1]),
    )


def _from_sglang(last):
    about = last["meta_info"]
    logprobs, finish = [entry[0] for entry in about["output_token_logprobs"]], about["finish_reason"]
    return Generated(last["output_ids"], logprobs, finish["type"], finish.get("matched"), _spans(about))


def _spans(holder):
    return [(one["version"], one["start"], one["end"]) for one in holder.get("weight_versions") or ()]
