PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

.PHONY: demo docs test test-oldest lint setup

demo: setup
	$(BIN)/grokstore demo

test: lint docs
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The lowest version of each library that pyproject.toml allows. TESTS narrows it to some files.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -W ignore::DeprecationWarning $(TESTS)

docs: setup
	$(BIN)/mkdocs build

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	sed -nE '/^(dev|requires) = /d; s/.*"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > $(OLDEST)/lowest.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/lowest.txt --editable ".[cluster,parquet,tensorboard]" hypothesis pytest
	touch $@
