# The commands build .venv as they need it. TORCH is the release that the tests were run on;
# `make demo TORCH=torch` takes the newest. A torch that is already in .venv is kept.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint docs gpu

demo: .venv/extra-plot
	$(BIN)/python -m torchkb.demo

test: .venv/extra-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: .venv/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning, such as a broken link, is an error.
docs: .venv/extra-docs
	$(BIN)/sphinx-build -q -W --keep-going -E -d site/.doctrees docs site
	@echo "Open site/index.html"

# Uses $(PYTHON) as it is, since a GPU machine has its own torch. It needs pytest.
gpu:
	$(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip show -q torch 2>/dev/null || $(BIN)/pip install -q "$(TORCH)"
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
