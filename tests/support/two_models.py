"""One router in front of two families, each with its own scripted workers."""

import contextlib

from support.deployment import Deployment, until

QWEN_TURN = "<think>\nA thought.\n</think>\n\nFrom Qwen.<|im_end|>"
OSS_TURN = (
    "<|channel|>analysis<|message|>Another.<|end|>"
    "<|start|>assistant<|channel|>final<|message|>From OSS.<|return|>"
)
QWEN_SAYS, OSS_SAYS = ("A thought.", "From Qwen.", [], ["stop"]), ("Another.", "From OSS.", [], ["stop"])
ADMIN = {"x-api-key": "admin"}


@contextlib.asynccontextmanager
async def two_models(qwen_limits=None, **router):
    """The first deployment is `qwen`, also called `small`, and holds the router. The second is `oss`."""
    async with contextlib.AsyncExitStack() as stack:
        qwen, oss = Deployment("qwen3", stack), Deployment("gpt-oss", stack)
        for deployment, turn in ((qwen, QWEN_TURN), (oss, OSS_TURN)):
            deployment.write(turn)
            for role in ("prefill", "decode"):
                deployment.add_shim(role)
        models = [qwen.model_config("qwen", "small", own_limits=qwen_limits or {}), oss.model_config("oss")]
        await qwen.add_router(models=models, admin_key="admin", **router)
        oss.fleet = qwen.router.models.find("oss").fleet
        await oss.all_ready()
        await until(lambda: qwen.router.ready)
        yield qwen, oss


async def ask(d, path, body=None, method=None, headers=ADMIN):
    """The status and the JSON of any route."""
    method = method or ("GET" if body is None else "POST")
    async with d.http.request(method, d.url + path, json=body, headers=headers) as response:
        return response.status, await response.json()
