# Each target sets up what it needs, from Python 3.14 and make. `make PYTHON=...` picks the Python.
# Set-up prints to standard error, so that `make services` prints only its two lines.

PYTHON ?= python$(shell cat .python-version) python3 python
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
MAKEFLAGS += --no-print-directory

.PHONY: install demo test test-installs lint services bench
.SILENT:

install: .venv/.dev

demo: .venv/.product
	exec $(BIN)/fraudline demo $(ARGS)

test: .venv/.dev
	exec $(BIN)/pytest --numprocesses 4 --dist loadfile $(ARGS)

test-installs: .venv/.dev
	exec $(BIN)/python -m tests.installs $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

services: .venv/.dev
	exec $(BIN)/python -m tests.servers

bench: .venv/.dev .cache/peers/.ready
	exec $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	for python in $(PYTHON); do \
	  if "$$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then \
	    exec "$$python" -m venv .venv >&2; \
	  fi; \
	done; \
	echo "fraudline needs Python 3.14 or later with its venv module (on Debian: python3-venv)." >&2; \
	echo "Tried: $(PYTHON). Name yours with: make PYTHON=/path/to/python" >&2; \
	exit 1

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	echo "Installing fraudline in .venv. The first time takes a minute or two." >&2
	$(PIP) --editable . >&2
	touch $@

.venv/.dev: .venv/.product
	echo "Installing the development tools." >&2
	$(PIP) --editable '.[dev]' >&2
	touch $@

.cache/peers/.ready: benchmarks/peers/requirements.txt constraints.txt | .venv/.dev
	echo "Installing the peers that the benchmarks compare with." >&2
	$(BIN)/python -m venv .cache/peers
	grep -E '^(faust|msgspec|more-itertools|numba|numpy|orjson|pandas|sqlglot|xgboost)' constraints.txt >.cache/peers/constraints.txt
	.cache/peers/bin/python -m pip install --quiet --constraint .cache/peers/constraints.txt --requirement $< >&2
	touch $@
