# Each target does its own set-up. It needs Python 3.11 or later; `make PYTHON=...` chooses which.
PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14 python3.15 python; do \
	$$name -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
WORKERS ?= 4
BIN := .venv/bin
INSTALLED := .venv/.installed
NEW_VENV = $(or $(PYTHON),$(error Outlast needs Python 3.11 or later with its venv module, and PATH has none)) -m venv

.PHONY: demo test lint install constraints

demo: install
	$(BIN)/outlast demo $(ARGS)

# Temporal is found first, so that installing it does not count against a test's time limit.
test: install
	$(BIN)/python -c 'from outlast.embedded import find_temporal; find_temporal()'
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(NEW_VENV) .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	touch $@

# Keeps the pins that still fit. `make constraints ARGS=--upgrade` moves them all to the newest releases.
constraints:
	test -x $(BIN)/pip || $(NEW_VENV) .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make constraints' -o constraints.txt $(ARGS)
