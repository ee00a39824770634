PYTHON ?= python$(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# Each worker is pinned to its share of the cores, where further BLAS threads would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=worksteal
# Bytecode is left to the first import. Unless it is kept, every start takes 2.5 s longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow lint

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/for-demo: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) --constraint requirements.txt --only-deps .
	touch $@

.venv/for-tests: requirements.txt | .venv/pyvenv.cfg
	$(INSTALL) --requirement requirements.txt
	touch $@

setup: .venv/for-tests

demo: .venv/for-demo
	$(BIN)/python launch.py sketch --output=out

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
