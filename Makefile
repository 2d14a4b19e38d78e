PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint acceptance

install: .venv/installed

demo: install
	$(BIN)/oneshot demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Long runs on real data; see docs/contributing.md.
acceptance: install
	$(BIN)/pytest -m acceptance -s

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
