PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# One test process for each core, up to four. WORKERS=0 runs the tests one after another.
WORKERS ?= logical
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist loadgroup
QUICK_TESTS := tests/unit tests/integration
# Generated code refuses a runtime that is older than its generator, so this is the oldest gRPC that the client
# supports. It comes from conda-forge, because PyPI's grpcio-tools of that age needs an old protobuf and an old Python.
GENERATOR_VERSION := 1.62.2
GENERATOR := .venv/generator-$(GENERATOR_VERSION)
NODE_MODULES := clients/typescript/node_modules clients/console/node_modules

.PHONY: demo test test-all test-apps test-cluster chaos bench check check-typescript console format generate

demo: .venv/runtime
	$(BIN)/shiponce demo

test: .venv/dev
	$(PYTEST) $(QUICK_TESTS) $(ARGS)

# The quick tests come first, through `test`, and then all the others.
test-all: test
	$(PYTEST) $(addprefix --ignore=,$(QUICK_TESTS)) $(ARGS)

# Generates an app with each framework's own generator, and publishes it. ARGS="-k next" chooses some.
test-apps: .venv/dev
	$(BIN)/pytest tests/apps/every_app.py $(ARGS)

# Runs the kubernetes back end on a real, emulated node. It needs root. ARGS="-k blame" chooses some tests.
test-cluster: .venv/dev
	$(BIN)/python -m tests.cluster test tests/cluster --numprocesses 2 --dist worksteal $(ARGS)

chaos: .venv/dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/bench
	PYTHONPATH=. $(BIN)/python benchmarks/run.py $(ARGS)

check: .venv/dev $(GENERATOR)/.complete
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry services generated
	@# Tests and benchmarks may import the development tools, and need not import every dependency.
	$(BIN)/deptry tests benchmarks --exclude '^$$' --ignore DEP002,DEP004
	$(BIN)/python -m tests.compatibility
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call protoc,$$fresh) && \
	  diff -r -x __pycache__ generated "$$fresh" || { echo "generated/ is out of date: run make generate"; exit 1; }

# This is apart from `check` because it needs Node 20 or newer. Building the client runs `tsc --strict`.
check-typescript: $(NODE_MODULES)
	cd clients/typescript && npm run build && npm run lint
	cd clients/console && npm run check && npm test

# Builds the console's pages. The output is committed, so that installing shiponce needs no Node.
console: $(NODE_MODULES)
	cd clients/typescript && npx buf generate
	cd clients/console && npm run build

clients/%/node_modules: clients/%/package.json
	cd clients/$* && npm install --no-audit --no-fund && touch node_modules

format: .venv/dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/buf format --write

generate: .venv/dev $(GENERATOR)/.complete
	$(call protoc,generated)

protoc = PATH="$(BIN):$$PATH" $(GENERATOR)/bin/protoc -Iprotos protos/shiponce/v1/*.proto \
	--plugin=protoc-gen-grpc_python=$(GENERATOR)/bin/grpc_python_plugin \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) && \
	touch $(1)/shiponce/v1/py.typed

$(GENERATOR)/.complete: | .venv/dev
	$(BIN)/python -m shiponce.programs 'libgrpc ==$(GENERATOR_VERSION)' '$(abspath $(GENERATOR))'

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "shiponce needs Python 3.11 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing shiponce into .venv"
	@$(INSTALL) . && touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing shiponce and its development tools into .venv"
	@$(INSTALL) '.[dev]' && touch $@ .venv/runtime

.venv/bench: .venv/dev
	@$(INSTALL) '.[bench]' && touch $@
