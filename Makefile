PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := cli client decode_worker_shim diagnostics engines model net parsers prefill_worker_shim proto relay router schema telemetry vocabulary worker
EXTRAS := sglang
PIP_INSTALL = PYTHONWARNINGS=ignore $(BIN)/pip install --quiet $(PIP_FLAGS)

# The tests start hundreds of processes, and with this set each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-agents test-fast test-model test-rollouts test-sglang test-trainers test-vllm lint proto proto-check links

# With a trained reasoning model: make demo MODEL=HuggingFaceTB/SmolLM3-3B
demo: $(VENV)/.product
	$(BIN)/thinkrelay demo $(if $(MODEL),--model "$(MODEL)")

test: $(VENV)/.dev build/oldest-xgrammar/.installed
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Engines bring their own xgrammar, so the grammar tests also run on the oldest that we support.
build/oldest-xgrammar/.installed: | $(VENV)/.dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) xgrammar==0.2.7
	touch $@

test-fast: $(VENV)/.dev
	$(BIN)/pytest --fast -n 2 --dist loadfile -rfE $(ARGS)

# Two real vLLM processes on the CPU, for each transport: 2.5 GB of disk and 6 GB of memory.
test-vllm: $(VENV)/.dev build/vllm/.installed
	REAL_ENGINE=vllm $(BIN)/pytest $(addprefix tests/real_engines/,vllm_gate.py checks.py vllm_images_and_adapters.py vllm_launches.py vllm_check.py vllm_turns.py) $(ARGS)

# Trained models on the embedded engine, then SmolLM3-3B on a vLLM pair: 12 GB of weights, and the whole of a 24 GB machine.
test-model: $(VENV)/.dev build/vllm/.installed
	$(BIN)/pytest tests/real_engines/default_model.py tests/real_engines/trained_model.py \
		--basetemp build/test-model $(ARGS)

# A trainer's client, pauses and aborts before a real vLLM pair.
test-trainers: $(VENV)/.dev build/vllm/.installed build/renderers/.installed
	$(BIN)/pytest -o pythonpath="tests build/renderers" tests/real_engines/vllm_training.py $(ARGS)

build/renderers/.installed: | $(VENV)/.dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) renderers==0.1.12 openai-harmony==0.0.8 prime-pydantic-config==0.4.3
	touch $@

# A 350M model's tool loops as exported samples, against transformers: on the embedded engine, then on three vLLMs.
test-rollouts: $(VENV)/.dev build/vllm/.installed
	$(BIN)/pytest tests/real_engines/rollouts.py $(ARGS)

# Real SGLang on the CPU. Mooncake listens on every interface, so it gets a network that holds only loopback.
test-sglang: $(VENV)/.dev build/sglang/.installed
	PYTHONPATH=tests $(BIN)/python -c 'from support.real_engines.model import download; download()'
	REAL_ENGINE=sglang HF_HUB_OFFLINE=1 unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' - \
		$(BIN)/pytest tests/real_engines/checks.py $(ARGS)

build/%/.installed: tests/real_engines/install_%.sh
	PYTHON=$(PYTHON) $< $(@D)
	touch $@

# Codex, Claude Code and the Vercel AI SDK from npm, in a network namespace that holds only the deployment. Needs root.
test-agents: $(VENV)/.dev
	PATH=$(abspath $(BIN)):$$PATH tests/api/clients/run $(ARGS)

# A real API server and etcd on loopback, from conda-forge. Both targets need the Helm that .ci/tools installs.
.PHONY: test-kubernetes chart-example
test-kubernetes: $(VENV)/.dev build/kubernetes/bin/kube-apiserver
	PATH="$(CURDIR)/build/kubernetes/bin:$$PATH" $(BIN)/pytest tests/deploy/api_server.py $(ARGS)

build/kubernetes/bin/kube-apiserver:
	micromamba create --yes --quiet --prefix "$(CURDIR)/build/kubernetes" --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd

chart-example:
	PATH="$(CURDIR)/build/tools/bin:$$PATH" helm template thinkrelay deploy/chart > deploy/kubernetes/thinkrelay.yaml

# The manual's flags and limits, from the code.
.PHONY: reference
reference: $(VENV)/.dev
	$(BIN)/python docs/reference.py

lint: $(VENV)/.dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/typing $(BIN)/lint-imports

# torch goes in first and alone, so that no other requirement picks its version.
$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) 'pip>=25.1'
	$(PIP_INSTALL) torch==2.13.0
	$(PIP_INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(PIP_INSTALL) --editable '.[$(EXTRAS)]' --group dev
	touch $@

# mypy and import-linter do not read the package-dir mapping, so they get the installed layout as links.
links:
	@mkdir -p build/typing/thinkrelay
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/thinkrelay/$$folder; done

# Sources sit in folders named for their packages; the generated modules all land in thinkrelay.proto.
PROTO_SOURCES := $(wildcard proto/*/*/*.proto proto/*/*/*/*.proto)
PROTOC = $(BIN)/python -m grpc_tools.protoc $(addprefix -Ithinkrelay/proto=,$(sort $(dir $(PROTO_SOURCES)))) \
	--python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) $(addprefix thinkrelay/proto/,$(notdir $(PROTO_SOURCES)))

proto: $(VENV)/.dev links
	$(call PROTOC,build/typing)

proto-check: $(VENV)/.dev
	rm -rf build/proto && mkdir -p build/proto
	$(call PROTOC,build/proto)
	for file in build/proto/thinkrelay/proto/*; do diff -u $$file proto/$$(basename $$file) || exit 1; done

# These need what .ci/tools installs.
.PHONY: api-check go-proto
GO_PROTOC = $(BIN)/python -m grpc_tools.protoc -Iproto --go_out=$(1) --go_opt=module=thinkrelay \
	--go-grpc_out=$(1) --go-grpc_opt=module=thinkrelay thinkrelay/v1/api.proto

go-proto: $(VENV)/.dev
	$(call GO_PROTOC,bindings/go)

api-check: $(VENV)/.dev
	PATH="$(CURDIR)/build/tools/bin:$$PATH" buf lint
	rm -rf build/go-proto && mkdir -p build/go-proto
	$(call GO_PROTOC,build/go-proto)
	diff -ru build/go-proto/thinkrelayv1 bindings/go/thinkrelayv1
	! gofmt -l bindings/go | grep .
	bindings/go/debian-go vet thinkrelay thinkrelay/example thinkrelay/internal/turn
	bindings/go/debian-go test thinkrelay

# About 25 minutes; run it with nothing else going on. One alone: make bench BENCHMARKS=latency
.PHONY: bench
BENCHMARKS ?= cpu latency isolation ceiling apis growth tracing_cost sandbox parser_throughput parser_growth trace_routing derivation screenshots soak

build/smg/bin/smg:
	$(PYTHON) -m venv build/smg
	build/smg/bin/pip install --quiet smg==1.13.0

bench: $(VENV)/.dev $(if $(filter-out trace_routing,$(BENCHMARKS)),build/smg/bin/smg)
	@status=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; \
		SMG=build/smg/bin/smg PYTHONPATH=tests:$$PYTHONPATH $(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status
