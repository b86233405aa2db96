PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

PYTHONS := 3.11 3.12 3.13 3.14
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin

.PHONY: demo docs test test-oldest lint pins setup

demo: .venv/.demo-installed
	$(BIN)/grokstore demo

test: lint docs
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The lowest version of each library that pyproject.toml allows. TESTS narrows it to some files.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -W ignore::DeprecationWarning $(TESTS)

docs: setup
	PYTHONPATH=docs $(BIN)/zensical build --strict --clean

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Resolves the pins against the public wheels of every supported system, and installs nothing.
# PyTorch's wheels for Apple silicon need macOS 14.
pins: setup
	@set -e; for platform in $(PLATFORMS); do for python in $(PYTHONS); do \
		echo "Resolving the pins for $$platform and Python $$python"; \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile pyproject.toml --quiet --system-certs \
			--extra dev --constraint constraints.txt --only-binary :all: \
			--python-platform $$platform --python-version $$python > /dev/null; \
	done; done

setup: .venv/.installed

.venv/.demo-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	sed -nE '/^requires = /d; /^dev = /,/^]/d; s/.*"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > $(OLDEST)/lowest.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/lowest.txt --editable ".[cluster,parquet,tensorboard]" hypothesis pytest
	touch $@
