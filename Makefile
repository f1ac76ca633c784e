PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

.PHONY: serve test test-all lint benchmark benchmark-varying benchmark-serving soak docs demo wheel

# make serve MODELS=path/to/models ARGS="--port 9000"
serve: $(VENV)/.has-base
	$(BIN)/bittrue serve $(if $(MODELS),"$(MODELS)") $(ARGS)

test: $(VENV)/.has-test
	BITTRUE_TEST_QUICK=1 $(PYTEST) -rfE $(ARGS)

# Adds the slow tests, and those that need public models, a download or a system program.
test-all: $(VENV)/.has-test
	$(PYTEST) $(ARGS)

lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark MODELS=path/to/models
# The .mnn files of a folder `vendor-models` beside it are timed too. The first run installs PyTorch
# and TensorFlow in build/exports to export more models, unless ARGS has --no-exports.
benchmark: $(VENV)/.has-test $(VENV)/.has-benchmark
	$(BIN)/python benchmarks/latency.py $(if $(MODELS),"$(MODELS)") \
		$(addprefix --mnn ,$(wildcard $(MODELS)/../vendor-models)) $(ARGS)

# It shares those exports.
benchmark-varying: $(VENV)/.has-test
	$(BIN)/python benchmarks/varying.py $(ARGS)

# make benchmark-serving MODELS=path/to/models ARGS="--only grpc"
# It needs wrk and h2load, and installs its peers in build/peers.
benchmark-serving: $(VENV)/.has-test
	$(BIN)/python benchmarks/serving.py "$(MODELS)" $(ARGS)

# Ten minutes, or one with ARGS=--short. It needs nginx.
soak: $(VENV)/.has-test
	$(BIN)/python benchmarks/soak.py $(ARGS)

docs: $(VENV)/.has-base
	$(BIN)/python scripts/write_operator_table.py

demo: $(VENV)/.has-demo
	$(BIN)/python scripts/train_demo.py

wheel: $(VENV)/.has-test
	$(BIN)/python -m build --wheel

$(VENV)/.has-base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("bittrue needs Python 3.11 or newer: set PYTHON to one")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-base
	$(INSTALL) --editable '.[$*]'
	touch $@
