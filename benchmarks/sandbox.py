"""What the sandbox's `getattr` and its cache of JSON each save on the template of an agent's long history."""

import json
import statistics
import time

from jinja2.sandbox import ImmutableSandboxedEnvironment
from rig.work import ask

from support.models import TEMPLATES
from thinkrelay.model.template.jinja import Sandbox

ROUNDS = 100
OVERRIDES = ("getattr",)
JINJAS_OWN = {name: getattr(ImmutableSandboxedEnvironment, name) for name in OVERRIDES}


def compiled(*without):
    sandbox = type("Variant", (Sandbox,), {name: JINJAS_OWN[name] for name in JINJAS_OWN.keys() & without})()
    if "cache" in without:
        sandbox.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return sandbox.from_string((TEMPLATES / "qwen3_5_think.jinja").read_text())


def main():
    request = ask(0, 2000, tools=20, steps=60)
    for message in request["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    parts = (*JINJAS_OWN, "cache")
    templates = {"ours": compiled(), **{f"without {part}": compiled(part) for part in parts}}
    templates["without any"] = compiled(*parts)
    seconds, texts = {name: [] for name in templates}, set()
    for _ in range(ROUNDS):
        for name, template in templates.items():
            began = time.thread_time()
            text = template.render(request, add_generation_prompt=True)
            seconds[name].append(time.thread_time() - began)
            texts.add(text)
    assert len(texts) == 1
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:30}{median * 1e3:6.2f} ms, {median / medians['ours']:.2f} of ours")


if __name__ == "__main__":
    main()
