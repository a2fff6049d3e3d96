PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data
CASE ?= ct-white
DEEPINV ?= .venv-deepinv
SPHINX := $(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

.PHONY: demo test test-deepinv docs benchmark priors noise-network

demo: .venv/has-base
	$(BIN)/priorfield demo --overwrite

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist worksteal
	$(SPHINX)

docs: .venv/has-docs
	$(SPHINX)

# DeepInverse brings its own PyTorch, of several GB.
test-deepinv:
	$(PYTHON) -m venv $(DEEPINV)
	$(DEEPINV)/bin/pip install --quiet --editable ".[deepinv]" hypothesis pytest scikit-image
	$(DEEPINV)/bin/pytest tests/test_interop.py -k deepinv

# These two variables hold OpenBLAS to slow kernels, for us and for the peers.
benchmark: .venv/has-benchmarks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(CASE) --data $(DATA)

priors: .venv/has-benchmarks
	$(BIN)/python -m recipes.shipped_priors --data $(DATA)

noise-network: .venv/has-benchmarks
	$(BIN)/python -m recipes.noise_network --data $(DATA)
	$(BIN)/python -m recipes.outlier_network --data $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
