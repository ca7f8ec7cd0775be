# `make run` and `make test` need only Python 3.11 or later; they set up .venv themselves.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
export ORT_DISABLE_TELEMETRY := 1

.PHONY: run test lint test-models test-conformance test-corpus test-browser test-webgpu \
	test-bundles test-aarch64 test-windows test-install test-clients test-oldest \
	bench bench-quick bench-clients extension

run: $(VENV)/.test
	$(BIN)/gepass run rules/*.ge

test: $(VENV)/.test
	$(PYTEST) -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/gepass fmt --check rules/*.ge rules/*/*.ge

test-models: $(VENV)/.dev
	$(PYTEST) -q -m models

test-conformance: $(VENV)/.dev
	$(PYTEST) -q -n auto -m conformance

test-corpus: $(VENV)/.dev
	$(PYTEST) -q -rs -n auto -m corpus

test-browser: $(VENV)/.dev
	$(PYTEST) -q -n 2 -m browser

test-webgpu: $(VENV)/.dev
	.ci/webgpu $(BIN)/python

test-bundles: $(VENV)/.dev
	.ci/bundles $(BIN)/python

test-aarch64 test-windows: test-%: $(VENV)/.test
	.ci/emulated $*

test-install: $(VENV)/.dev
	$(PYTEST) -q -m install

# They have pins of their own, which must not reach the other tests.
.venv-clients/.clients: .venv-clients/.test tests/clients/requirements.txt
	.venv-clients/bin/python -m pip install -q -r tests/clients/requirements.txt
	touch $@

test-clients: .venv-clients/.clients
	.venv-clients/bin/python -m pytest -q -m clients tests/clients

bench-clients: .venv-clients/.clients
	.venv-clients/bin/python -m pytest -q -m bench tests/benchmarks/test_clients.py

# The quick tests that lean most on dependencies, on the lower bound of each in pyproject.toml.
OLDEST := $(shell sed -nE '/^dependencies/,/^]/s/^ *"([a-z_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
OLDEST_TESTS := tests/cli tests/backends tests/lang/test_checker.py tests/lsp/test_completion.py \
	tests/planner tests/runtime tests/targets/ge/test_read.py tests/targets/ge/test_protoc.py \
	tests/targets/onnx tests/verify tests/test_awkward_models.py tests/test_inference_session.py
test-oldest:
	test -x .venv-oldest/bin/pip || $(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install -q -e ".[test]" $(OLDEST)
	.venv-oldest/bin/python -m pytest -q -n auto $(OLDEST_TESTS)

bench: $(VENV)/.dev
	$(PYTEST) -q -m bench --benchmark-columns=median,iqr,rounds

bench-quick: $(VENV)/.dev
	$(PYTEST) -q -m headline --benchmark-columns=median,iqr,rounds

# The VS Code extension, as editors/vscode/dist/gepass.vsix. It needs Node.js 20 or later.
extension:
	cd editors/vscode && npm ci --ignore-scripts --no-audit --no-fund && npm run package

%/.test: pyproject.toml
	test -x $*/bin/pip || $(PYTHON) -m venv $*
	$*/bin/python -m pip install -q -e ".[test]"
	touch $@

$(VENV)/.dev: $(VENV)/.test
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
