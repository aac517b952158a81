PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda12
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
SOURCES := src transforms tests benchmarks examples

.PHONY: help demo test lint test-slow test-oldest test-gpu bench fuzz dev

help:
	@echo "make demo         take one example from a traceback to running, and speed up another"
	@echo "make test         ruff, black, mypy, import-linter and pytest"
	@echo "make test-slow    the tests that take minutes or download packages"
	@echo "make test-oldest  the tests on the lowest version of each dependency"
	@echo "make test-gpu     all that needs a GPU: its tests, the fixtures on it, and the benchmark"
	@echo "make bench        speed beside hand-written JAX and Numba"
	@echo "make fuzz         hunt for wrong rewrites in generated functions and programs"

demo: $(VENV)/.installed
	rm -rf build/demo && mkdir -p build && cp -r examples/tariff build/demo
	cd build/demo && git init --quiet && python bill.py 2>&1 | grep "Error:"
	cd build/demo && jaxrewrite rewrite bill.py --run "python bill.py" --write && python bill.py
	"$(BIN)/jaxrewrite" rewrite examples/camera.py --run "python examples/camera.py" --bench

test: lint
	"$(BIN)/python" -m pytest -n 2 -m "not slow" $(ARGS)

lint: dev
	"$(BIN)/ruff" check $(SOURCES)
	"$(BIN)/black" --check --quiet --diff $(SOURCES)
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo

test-slow: dev
	"$(BIN)/python" -m pytest -n 2 -m slow $(ARGS)

# Newer releases of Flax and NumPyro need a newer JAX.
test-oldest:
	$(PYTHON) -m venv "$(VENV)/oldest"
	"$(VENV)/oldest/bin/python" -m pip install --quiet --disable-pip-version-check -e ".[test]" flax==0.10.6 numpyro==0.18.0 \
		$$(sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml)
	PATH="$(abspath $(VENV))/oldest/bin:$$PATH" python -m pytest -n 2 -m "not slow" $(ARGS)

test-gpu: dev $(VENV)/.installed-bench
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check "jax[$(CUDA)]==$$("$(BIN)/python" -c 'import jax; print(jax.__version__)')"
	"$(BIN)/python" -c 'import jax; jax.devices("gpu")'
	XLA_PYTHON_CLIENT_PREALLOCATE=false "$(BIN)/python" -m pytest -m gpu $(ARGS)
	JAX_DEFAULT_MATMUL_PRECISION=highest "$(BIN)/python" -m pytest tests/rules/test_fixtures.py -k behaviour $(ARGS)
	"$(BIN)/python" benchmarks/kernels.py

bench: $(VENV)/.installed-bench
	"$(BIN)/python" benchmarks/kernels.py $(ARGS)

fuzz: dev
	cd tests && "$(BIN)/python" -m fuzz.hunt $(ARGS)

dev: $(VENV)/.installed-dev

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -e .
	@touch "$@"

$(VENV)/.installed-%: pyproject.toml | $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -e ".[$*]"
	@touch "$@" "$(VENV)/.installed"
