# `make run ARGS="all_gather -e 1M"` passes its arguments on. PYTHON names the interpreter that .venv is made from.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEST_PYTHON ?= $(BIN)/python

.PHONY: run test lint test-gpu test-lab docs clean

run: $(VENV)/.installed
	$(BIN)/ccbench $(ARGS)

test: lint
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# TEST_PYTHON=python3 uses an environment that has everything already, as in a vendor's image.
test-gpu: $(if $(filter $(BIN)/python,$(TEST_PYTHON)),$(VENV)/.installed-gpu)
	$(TEST_PYTHON) -m pytest -m gpu tests/gpu $(ARGS)

test-lab: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m lab $(ARGS)

docs: $(VENV)/.installed
	$(BIN)/python scripts/settings_page.py > docs/settings.md

clean:
	rm -rf $(VENV) build dist .*_cache

$(VENV)/.installed: pyproject.toml
	PYTHON="$(PYTHON)" scripts/make-venv "$(VENV)"
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	scripts/install-test-tools
	$(BIN)/python -m pip install -q -e ".[dev,mpi,probe-dev]"
	touch $@

$(VENV)/.installed-gpu: $(VENV)/.installed-dev
	$(BIN)/python -m pip install -q -e ".[nccl,$$($(BIN)/python -c 'import torch; print("probe-cuda12" if torch.version.cuda < "13" else "probe")')]"
	touch $@
