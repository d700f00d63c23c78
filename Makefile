PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint test-browser test-oracles docs

demo: $(VENV)/has-base
	$(BIN)/kvtrack demo

test: $(VENV)/has-test
	$(BIN)/pytest

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: $(VENV)/has-test $(VENV)/has-browser
	$(BIN)/pytest -m browser

# In an environment of their own, because pylinac needs an older pydicom than kvtrack does.
test-oracles:
	$(MAKE) VENV=.venv-oracles .venv-oracles/has-test .venv-oracles/has-peers
	.venv-oracles/bin/python -m pip install --quiet --no-warn-conflicts pylinac==3.49.0
	.venv-oracles/bin/pytest -m oracle tests/formats/test_oracles.py

docs: $(VENV)/has-base
	$(BIN)/python -m kvtrack_tools.control.troubleshooting > docs/troubleshooting.md

$(VENV)/has-base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kvtrack needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	@touch $@

$(VENV)/has-%: $(VENV)/has-base
	$(PIP) --editable '.[$*]'
	@touch $@
