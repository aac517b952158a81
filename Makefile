PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
SOURCES := src transforms tests benchmarks examples

.PHONY: help demo test lint test-slow bench fuzz dev

help:
	@echo "make demo       rewrite an example, check it and time it"
	@echo "make test       ruff, black, mypy, import-linter and pytest"
	@echo "make test-slow  the tests that take minutes or download packages"
	@echo "make bench      speed beside hand-written JAX and Numba"
	@echo "make fuzz       hunt for wrong rewrites in generated programs"

demo: $(VENV)/.installed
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
