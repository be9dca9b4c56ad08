# Two images. From the repository's root:
#   docker build -f deploy/Dockerfile --target router -t thinkrelay-router:0.2.0 .
#   docker build -f deploy/Dockerfile --target shim -t thinkrelay-shim:0.2.0 .
FROM python:3.12-slim AS build
ENV PATH=/opt/thinkrelay/bin:$PATH PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/thinkrelay && pip install 'pip>=25.1'
WORKDIR /source
COPY pyproject.toml .

FROM build AS build-shim
RUN pip install --group shim
COPY . .
RUN pip install --no-deps .

FROM build AS build-router
RUN pip install --group router
COPY . .
RUN pip install --no-deps --group grammar .

FROM python:3.12-slim AS run
ENV PATH=/opt/thinkrelay/bin:$PATH HF_HOME=/tmp/huggingface
USER 65532:65532
ENTRYPOINT ["thinkrelay"]

FROM run AS shim
COPY --from=build-shim /opt/thinkrelay /opt/thinkrelay

FROM run AS router
# This user has no home folder for the default store's file.
ENV THINKRELAY_RESPONSE_STORE=memory
COPY --from=build-router /opt/thinkrelay /opt/thinkrelay
