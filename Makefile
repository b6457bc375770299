PYTHON ?= python3
VENV ?= .venv
PIP := $(VENV)/bin/python -m pip --quiet
INSTALLED := $(VENV)/.installed
ACTIONLINT := $(or $(shell command -v actionlint),$(VENV)/tools/bin/actionlint)

# On a GPU, the torch that ships with Triton 3.6.
TORCH ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 'torch==2.11.*' || echo 'torch==2.13.0')

.PHONY: demo test lint lint-workflows install

demo: install
	$(VENV)/bin/liger-perf-bot demo $(if $(shell test -t 0 || echo no-terminal),--yes)

# Hundreds of processes import the three packages, and in a sandbox none can save its bytecode.
test: install
	$(VENV)/bin/python -m compileall -q backend bot runners workflows
	$(VENV)/bin/pytest -n 3 --dist worksteal -m "not gpu"

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

lint-workflows: install $(ACTIONLINT)
	$(ACTIONLINT)
	$(VENV)/bin/zizmor --offline --quiet .github/workflows

$(VENV)/tools/bin/actionlint: | $(INSTALLED)
	if command -v micromamba >/dev/null; then micromamba create --quiet --yes --prefix $(abspath $(VENV))/tools -c conda-forge actionlint; \
	elif command -v go >/dev/null; then GOBIN=$(abspath $(@D)) go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12; \
	else echo "Install actionlint, or micromamba or Go to fetch it with." >&2; exit 1; fi

install: $(INSTALLED)

# A second Python's venv over the first would mix the one's binary with the other's library.
# pip would compile on one core, and the packages' own tests too. A few of their files are for a later Python.
$(INSTALLED): pyproject.toml Makefile
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "liger-perf needs Python 3.11.4 or later: set PYTHON=…")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) install --upgrade pip
	$(PIP) install --no-compile '$(TORCH)'
	$(PIP) install --no-compile --editable '.[bot,runner,dev]'
	$(VENV)/bin/python -m compileall -qq -j 0 -x /tests/ $(VENV)/lib || true
	touch $@
