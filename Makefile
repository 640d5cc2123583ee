PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bounds lint bench

demo: .venv/.has-core
	@$(BIN)/fastols fit data/gapminder.parquet 'lifeExp ~ year + log(gdpPercap)' --by country
	@echo
	@$(BIN)/fastols fit data/gapminder.parquet 'lifeExp ~ year + log(gdpPercap)' --by country --table coef

test: .venv/.has-test
	$(BIN)/fastols compile --this-machine
	$(BIN)/pytest -n auto -rs

# Kernels index unchecked. This compiles them again with checks.
bounds: .venv/.has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n auto tests/kernels tests/states --ignore tests/kernels/test_processes.py

lint: .venv/.has-test .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A pinned BLAS core type would slow NumPy, which is one of the rivals.
# `make bench ONLY=lasso` measures those cases again, and publishes them with the last whole run.
bench: .venv/.has-bench
	mkdir -p .benchmarks
	$(if $(ONLY),,rm -f .benchmarks/run-*.json)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest benchmarks -k '$(ONLY)' --benchmark-json=.benchmarks/run-$$(date +%s).json
	$(BIN)/python -m benchmarks.publish $$(find .benchmarks -name 'run-*.json' -size +0 | sort)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .venv/.has-NAME installs the extra NAME.
.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
