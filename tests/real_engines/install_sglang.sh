#!/bin/sh
# Installs SGLang for the CPU, with Mooncake, into an environment of its own.
# SGLang's wheel asks for CUDA packages that its torch_native backend never calls, so its needs are listed here.
set -eu
environment=$1
python=$environment/bin/python

/sbin/ldconfig -p | grep -q libibverbs.so.1 || { echo "Mooncake needs libibverbs: apt-get install libibverbs1" >&2; exit 1; }
"${PYTHON:-python3}" -m venv --clear "$environment"
"$python" -m pip install --quiet uv torch==2.13.0
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
install() { "$environment/bin/uv" pip install --quiet --python "$python" "$@"; }

install torch==2.13.0 transformers==5.19.0 xgrammar==0.2.9 compressed-tensors==0.18.0 openai==2.8.0 \
    openai-harmony==0.0.4 aiohttp anthropic blake3 cachetools cbor2 cloudpickle dill distro easydict einops \
    fastapi gguf grpcio ijson interegular jsonschema meteorjson mistral-common msgspec nvidia-ml-py orjson \
    partial-json-parser pillow prometheus-client protobuf psutil py-cpuinfo pybase64 python-dateutil \
    python-multipart pyzmq requests sentencepiece setproctitle soundfile tiktoken uvicorn uvloop watchfiles \
    xxhash zstandard
install --no-deps torchvision==0.28.0 mooncake-transfer-engine-non-cuda==0.3.13.post1
# The parts that run here are plain Python, so one wheel serves every version of it.
"$python" -m pip install --quiet --no-deps --no-compile --only-binary :all: --python-version 3.12 \
    --target "$packages" sglang==1.0.1

# This torchvision's operators are built for CUDA's torch. Text models call none of them.
: > "$packages/torchvision/_meta_registrations.py"
cat > "$packages/sgl_kernel.py" <<'PYTHON'
"""SGLang imports its kernels by name, whether or not it will call them."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} is not built for this CPU")

    return missing
PYTHON
