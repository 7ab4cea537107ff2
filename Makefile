PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The torch that the project is tested with. Antiphon itself takes 2.11 and later.
TORCH ?= torch==2.13.0
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test lint setup tools protos

demo: $(VENV)/.product
	@$(BIN)/python tools/random_model.py small build/random-model
	@echo "This model is small and its weights are random, so its text and speech are noise."
	$(BIN)/antiphon talk tests/cases/speech.wav --model build/random-model --output build/reply.wav
	@echo "The reply is in build/reply.wav. For a real conversation, with a 16 GB download:"
	@echo "    $(BIN)/antiphon talk --model kyutai/moshiko-pytorch-bf16"

test: setup
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

setup: $(VENV)/.development

# buf and grpcurl, for the tests that are otherwise skipped.
tools: .tools/bin/buf

# An old compiler, in an environment of its own: generated code refuses any runtime older than it.
protos:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools==1.73.1
	.venv-protoc/bin/python tools/generate_protos.py

$(VENV)/.product: pyproject.toml setup.py $(wildcard runtime/antiphon_runtime/kernels/native/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	@touch $@

# The references pin other versions of their dependencies, but run on these.
$(VENV)/.development: $(VENV)/.product
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps moshi==0.2.13 pocket-tts==4.0.1
	@touch $@

.tools/bin/buf:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge buf grpcurl
