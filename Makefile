PYTHON ?= python3
VENV ?= .venv
PIP := $(VENV)/bin/python -m pip --quiet
INSTALLED := $(VENV)/.installed

# On a GPU, the torch that ships with Triton 3.6.
TORCH ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 'torch==2.11.*' || echo 'torch==2.13.0')

.PHONY: demo test lint install

demo: install
	$(VENV)/bin/liger-perf-bot demo $(if $(shell test -t 0 || echo no-terminal),--yes)

test: install
	$(VENV)/bin/pytest -n 2 -m "not gpu"

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

install: $(INSTALLED)

# Triton comes last, since torch may ask for another. Its 3.6 interpreter needs a NumPy before 2.4.
$(INSTALLED): pyproject.toml Makefile
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "liger-perf needs Python 3.11.4 or later: set PYTHON=…")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --upgrade pip
	$(PIP) install '$(TORCH)'
	$(PIP) install --editable '.[bot,runner,dev]' 'numpy<2.4'
	$(PIP) install 'triton==3.6.*'
	touch $@
