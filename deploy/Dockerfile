# One image for routers and shims. From the repository's root:
#   docker build -f deploy/Dockerfile -t thinkrelay:0.1.0 .
FROM python:3.12-slim AS build
RUN python -m venv /opt/thinkrelay
# Neither uses a GPU, so torch's CPU build saves several gigabytes.
RUN /opt/thinkrelay/bin/pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
COPY . /source
RUN /opt/thinkrelay/bin/pip install --no-cache-dir '/source[sglang,vllm]'

FROM python:3.12-slim
COPY --from=build /opt/thinkrelay /opt/thinkrelay
ENV PATH=/opt/thinkrelay/bin:$PATH HF_HOME=/tmp/huggingface
USER 65532:65532
ENTRYPOINT ["thinkrelay"]
