# Each target does its own set-up. It needs Python 3.11 or later; `make PYTHON=...` chooses which.
PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14 python3.15 python; do \
	$$name -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
WORKERS ?= 5
BIN := .venv/bin
INSTALLED := .venv/.installed
NEW_VENV = $(or $(PYTHON),$(error Outlast needs Python 3.11 or later with its venv module, and PATH has none)) -m venv

# Tests start many processes, and each would otherwise compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: demo test unit docs lint chaos long long-tree firefox bench scale install sandbox postgres pgbouncer browser chat-clients compose constraints

demo: install
	$(BIN)/outlast demo $(ARGS)

# Temporal is found first, so that installing it does not count against a test's time limit.
test: install sandbox
	$(BIN)/python -c 'from outlast.embedded import find_temporal; find_temporal()'
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# The tests that need no server.
unit: install
	$(BIN)/pytest tests/unit $(ARGS)

# The manual with its API reference, in build/manual.
docs: install
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[docs]'
	$(BIN)/mkdocs build --strict

# `make chaos ARGS="--seed 2 --runs 500 --faults 500"`
chaos: install postgres
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

# The tests that `make test` runs small or leaves out, at their full size.
long: install postgres
	OUTLAST_TEST_FULL_SIZE=1 $(BIN)/pytest -n 2 -m long tests/integration $(ARGS)

# One sub-agent that asks for many approvals. `make long-tree APPROVALS=1000`
APPROVALS ?= 20000
long-tree: install
	OUTLAST_TEST_APPROVALS=$(APPROVALS) $(BIN)/pytest --timeout 0 -s tests/integration/loop/test_long_trees.py -k any_number

# The console's tests in Firefox. Debian's does not tell Playwright of a download.
firefox: install sandbox
	@test -x .tools/firefox/bin/firefox \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) && "$$conda" create --yes --quiet \
		--override-channels --channel conda-forge --prefix "$(CURDIR)/.tools/firefox" firefox; } \
	|| { echo "Firefox could not be installed from conda-forge." >&2; exit 1; }
	OUTLAST_TEST_FIREFOX="$(CURDIR)/.tools/firefox/bin/firefox" $(BIN)/pytest -n 2 tests/integration/console $(ARGS)

# Outlast beside its peers. `make bench ARGS=--help` lists the options.
bench: install
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/python -m benchmarks.peers $(ARGS)

# Outlast under load. `make scale ARGS=pacing` runs one case.
scale: install postgres
	PYTHONPATH=tests $(BIN)/python -m benchmarks.scale $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright --pythonpath $(BIN)/python tests/typing
	$(BIN)/lint-imports --no-cache

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(NEW_VENV) .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

# Bubblewrap, for the shell's sandbox on Linux. The tests that need it skip without it, except in CI.
sandbox:
	@test "$$(uname)" != Linux || command -v bwrap >/dev/null \
	|| { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends bubblewrap; } \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) && "$$conda" create --yes --quiet \
		--override-channels --channel conda-forge --prefix "$(CURDIR)/.tools/bubblewrap" bubblewrap \
		&& mkdir -p .tools/bin && ln -sf ../bubblewrap/bin/bwrap .tools/bin/bwrap; } \
	|| echo "bubblewrap could not be installed, so the shell has no sandbox. See docs/reference/shell.md." >&2

# PostgreSQL's programs, from which tests start servers of their own. They skip without them, except in CI.
postgres:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 \
	|| { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql; } \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) && "$$conda" create --yes --quiet \
		--override-channels --channel conda-forge --prefix "$(CURDIR)/.tools/postgresql" postgresql \
		&& mkdir -p .tools/bin && ln -sf ../postgresql/bin/initdb .tools/bin/initdb; } \
	|| { echo "PostgreSQL could not be installed. Put its initdb on PATH." >&2; exit 1; }

# PgBouncer, which the store's tests put before PostgreSQL. They skip without it, except in CI.
pgbouncer:
	@command -v pgbouncer >/dev/null || test -x /usr/sbin/pgbouncer \
	|| { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends pgbouncer; } \
	|| { echo "PgBouncer could not be installed. Put it on PATH." >&2; exit 1; }

# Chromium, for the console's tests. They skip without it, except in CI.
browser:
	@command -v chromium >/dev/null \
	|| { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-liberation; } \
	|| { echo "Chromium could not be installed. Put it on PATH as chromium." >&2; exit 1; }

# The npm packages that `outlast.ui` is tested against, and Node 20 or later. The tests skip without them, except in CI.
chat-clients:
	@command -v npm >/dev/null \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) && "$$conda" create --yes --quiet \
		--override-channels --channel conda-forge --prefix "$(CURDIR)/.tools/node" nodejs=20 \
		&& mkdir -p .tools/bin && ln -sf ../node/bin/node ../node/bin/npm .tools/bin/; } \
	|| { echo "Node could not be installed. Put node and npm on PATH." >&2; exit 1; }
	cd tests/integration/ui && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts

# Docker Compose, to validate infra/. That needs no Docker engine, and the tests skip without it.
compose:
	@docker compose version >/dev/null 2>&1 || command -v docker-compose >/dev/null \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) && "$$conda" create --yes --quiet \
		--override-channels --channel conda-forge --prefix "$(CURDIR)/.tools/compose" docker-compose \
		&& mkdir -p .tools/bin && ln -sf ../compose/bin/docker-compose .tools/bin/docker-compose; } \
	|| { echo "Docker Compose could not be installed. Put it on PATH." >&2; exit 1; }

# Keeps the pins that still fit. `make constraints ARGS=--upgrade` moves them all to the newest releases.
constraints:
	test -x $(BIN)/pip || $(NEW_VENV) .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make constraints' -o constraints.txt $(ARGS)
