PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version of every package that the tests and the images have. `make lock` renews it.
LOCK := constraints.txt
LOCK_FLAGS ?= --upgrade
UNMUTE ?= https://github.com/kyutai-labs/unmute
export PATH := $(CURDIR)/.tools/bin:$(PATH)

# uv unpacks each wheel once, and links its files into every environment that has it.
UV := tools/uv.sh $(VENV)
INSTALL := $(UV) pip install --quiet
INSTALL_LOCKED := $(INSTALL) --python $(VENV) --constraint $(LOCK)
NEW_VENV := $(BIN)/uv venv --quiet --clear
# The tests start hundreds of processes, and each would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE
CONDA_TOOLS := bubblewrap buf docker-compose etcd grpcurl kubernetes-client kubernetes-server prometheus
# One more than two cores, as many tests wait in real time.
PYTEST_FLAGS ?= --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-frameworks test-datasets test-firefox test-plain lint setup tools floors frameworks plain unmute lock protos baseline

demo: $(VENV)/.product
	@mkdir -p build
	@echo "The caller says 3 1 4 1 5. The built-in model, which knows only digits, reads them back:"
	ANTIPHON_DEVICE=cpu $(BIN)/antiphon talk runtime/antiphon_runtime/models/caller.flac --model demo --output build/reply.wav
	@echo "The reply is in build/reply.wav. To talk to it in a browser:"
	@echo "    $(BIN)/antiphon serve --model demo --web"
	@echo "For a real conversation, with a GPU and a 16 GB download:"
	@echo "    $(BIN)/antiphon talk --model kyutai/moshiko-pytorch-bf16"

test: setup
	$(BIN)/pytest $(PYTEST_FLAGS)

# Voice frameworks against the gateway. They are too slow for `make test`.
test-frameworks: setup frameworks
	$(BIN)/pytest tests/gateway/frameworks.py

# The training data page and the Ray example, with their libraries.
test-datasets: setup .venv-datasets/.installed
	$(BIN)/pytest tests/project/data_libraries.py

# The page's tests in Firefox. It needs a sound server, if only PulseAudio with a null sink.
test-firefox: setup .tools/firefox/bin/firefox
	PYTHONPATH=.tools/playwright PATH=$(CURDIR)/.tools/firefox/bin:$$PATH ANTIPHON_TEST_BROWSER=firefox \
	$(BIN)/pytest tests/gateway/test_page.py tests/gateway/test_page_scripted.py

# Every family, and the published Mimi on real speech, from a plain install. It needs the network.
test-plain: setup plain .tools/sentences/transcripts.txt
	$(BIN)/pytest tests/project/plain_install.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

setup: $(VENV)/.product $(VENV)/.development

# Programs, recordings and clients for the tests that are otherwise skipped.
tools: .tools/sentences/transcripts.txt .venv-livekit/.installed

# The oldest version that pyproject.toml admits of each dependency but torch, for test_floors.py.
floors: .floors/.installed

frameworks: .venv-livekit/.installed .venv-pipecat/.installed

# For the frameworks' tests too, but only on request: Unmute is not on PyPI, and needs Python 3.12.
unmute: .venv-unmute/.installed

# What `pip install .` gives: the wheel alone, and the newest of each dependency but torch.
# It lies outside the checkout, behind a link. Of an earlier build, only the kernels are kept.
plain: $(VENV)/.product
	mkdir -p build && find build -path 'build/lib*' -type f ! -name '*.so' -delete
	$(BIN)/uv build --quiet --wheel --clear --python $(VENV) --no-build-isolation --out-dir build/wheel
	rm -rf "$$(readlink .venv-plain)" .venv-plain
	ln -s "$$(mktemp -d)" .venv-plain
	$(NEW_VENV) --python $(VENV) "$$(readlink .venv-plain)"
	$(INSTALL) --python "$$(readlink .venv-plain)" build/wheel/*.whl $$(grep -o '^torch==[^ ]*' $(LOCK))
	@# Compiles its modules once, which the services would otherwise all do at the same time.
	.venv-plain/bin/python -c 'import antiphon_cli.main, antiphon_lm.families.moshi.served'

# To take in a change to pyproject.toml and upgrade nothing else, give LOCK_FLAGS= .
lock: $(VENV)/.installer
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
	--annotation-style line --custom-compile-command "make lock" --output-file $(LOCK) $(LOCK_FLAGS)

# An old compiler, in an environment of its own: generated code refuses any runtime older than it.
protos: $(VENV)/.installer
	$(NEW_VENV) --python $(VENV) .venv-protoc
	$(INSTALL) --python .venv-protoc grpcio-tools==1.73.1
	.venv-protoc/bin/python tools/generate_protos.py

# What `buf breaking` compares with. Renew it after adding to the protos, so that the additions are guarded too.
baseline: .tools/bin/prometheus
	buf build protos --exclude-source-info --output protos/baseline.binpb

$(VENV)/.installer: $(LOCK)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint $(LOCK) setuptools uv
	@touch $@

# Built apart from the installation, so that `make --jobs` can download meanwhile, and so that the
# wheel of `make plain` finds them ready in build/.
$(VENV)/.kernels: setup.py $(wildcard runtime/antiphon_runtime/kernels/native/*.[ch]) | $(VENV)/.installer
	$(BIN)/python setup.py --quiet build_ext --inplace --force
	@touch $@

$(VENV)/.dependencies: pyproject.toml $(LOCK) | $(VENV)/.installer
	$(INSTALL_LOCKED) --requirement pyproject.toml
	@touch $@

# With no compiler, an editable installation leaves the kernels as they are.
$(VENV)/.product: $(VENV)/.dependencies $(VENV)/.kernels
	CC=false $(INSTALL_LOCKED) --no-deps --no-build-isolation --editable .
	@touch $@

# The references pin other versions of their dependencies, but run on these.
$(VENV)/.development: $(VENV)/.dependencies
	$(INSTALL_LOCKED) --requirement pyproject.toml --extra dev
	$(INSTALL_LOCKED) --no-deps moshi==0.2.13 pocket-tts==4.0.1
	@# Compiles the largest packages once, which the tests' processes would all do at the same time.
	$(BIN)/python -c 'import openai.types.realtime, scipy.signal, torch._dynamo, transformers.models.mimi.modeling_mimi'
	@touch $@

.tools/bin/prometheus:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge $(CONDA_TOOLS)

# Later releases of Playwright send a command that this Firefox lacks.
.tools/firefox/bin/firefox: | .tools/bin/prometheus $(VENV)/.installer
	$(INSTALL) --python $(VENV) --target .tools/playwright playwright==1.64.1
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/firefox --channel conda-forge firefox=157

.tools/sentences/transcripts.txt: | .tools/bin/prometheus
	tools/unpack_debian_packages.sh .tools

.floors/.installed: pyproject.toml | $(VENV)/.installer
	rm -rf .floors && mkdir .floors
	$(BIN)/python -c 'import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
	extras = project["optional-dependencies"]; \
	print(*project["dependencies"], *extras["plot"], *extras["tracing"], sep="\n")' < $< \
	| grep -v ^torch | sed 's/>=/==/' > .floors/pins
	$(INSTALL) --python $(VENV) --only-binary :all: --target .floors --requirement .floors/pins
	@touch $@

# LiveKit pins other versions of gRPC and protobuf.
.venv-livekit/.installed: | $(VENV)/.installer
	$(NEW_VENV) --python $(VENV) $(@D)
	$(INSTALL) --python $(@D) livekit-plugins-nvidia==1.8.9 livekit-plugins-kyutai-lasuite==0.0.6 \
	livekit-agents==1.8.10 livekit-plugins-openai==1.8.9 sphn
	@touch $@

# Without its dependencies, of which the tests need only the light ones.
.venv-pipecat/.installed: tests/support/pipecat-requirements.txt | $(VENV)/.installer
	$(NEW_VENV) --python $(VENV) $(@D)
	$(INSTALL) --python $(@D) --no-deps --requirement $<
	@touch $@

.venv-datasets/.installed: | $(VENV)/.installer
	$(NEW_VENV) --python $(VENV) $(@D)
	$(INSTALL) --python $(@D) 'ray[data]' datasets --editable client
	@touch $@

.venv-unmute/.installed: tests/support/unmute-requirements.txt | $(VENV)/.installer
	$(NEW_VENV) --python python3.12 $(@D)
	$(INSTALL) --python $(@D) --requirement $<
	git clone --quiet $(UNMUTE) $(@D)/checkout
	git -C $(@D)/checkout checkout --quiet 84aa28d3b4c58efafb2e22f3217001330608b980
	@touch $@
