# Needs only Python 3.11+ and make. Everything is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: models test test-install bench-engine lint clean

models: $(VENV)/.base
	$(BIN)/invoke build-models

test: $(VENV)/.test
	$(BIN)/pytest -n auto $(ARGS)

# Installs this checkout's wheel, and its last commit by a git URL, into new environments.
test-install: $(VENV)/.test
	$(BIN)/pytest -m install tests/frontends/test_install.py

bench-engine: $(VENV)/.test
	$(BIN)/python -m pip install --quiet doit
	$(BIN)/python -m benchmarks.noop
	$(BIN)/python -m benchmarks.watch

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean: $(VENV)/.base
	$(BIN)/invoke clean-models

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
