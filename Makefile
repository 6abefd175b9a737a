# Each target first does the set-up that it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

NATIVE := $(shell find CMakeLists.txt cmake ep ops python/binding -type f)
CXX_SOURCES = $(shell find ep ops python/binding tests examples benchmarks -name '*.cc' -o -name '*.h')
BUILD_REQUIRES := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")

# Taken from the environment, a path may hold any character.
export MODEL

.PHONY: help demo test lint format check-install check-cann-headers clean
.PRECIOUS: $(VENV)/.installed-%

help:
	@echo "make demo [MODEL=path]  fuse a quantized model, and compare results and speed with stock ONNX Runtime"
	@echo "make test [ARGS=...]    run the tests; ARGS goes to pytest"
	@echo "make lint               check style and types; 'make format' mends the style"
	@echo "make check-install      install from an sdist and from git, on several ONNX Runtime releases"
	@echo "make check-native       test the kernels under sanitizers, a fuzzer and Arm emulation"
	@echo "make clean              remove the builds and the virtual environment"

demo: $(VENV)/.installed-demo
	@$(BIN)/python examples/demo.py $${MODEL:+"$$MODEL"}

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.installed-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(CXX_SOURCES)

check-install:
	$(PYTHON) tests/packaging/check_install.py

# Optional: compares our declarations of CANN's functions with the headers in a torch-npu wheel (86 MB).
check-cann-headers: $(VENV)/.build-tools
	$(BIN)/python -m pip download --no-deps --only-binary=:all: --dest build/torch-npu torch-npu==2.15.0.post1
	$(BIN)/python -m zipfile --extract build/torch-npu/*.whl build/torch-npu
	$(CXX) -std=c++17 -fsyntax-only -I. -isystem build/torch-npu/torch_npu/include/third_party/acl/inc \
		tests/ascend/check_headers.cc

include tests/native/checks.mk

clean:
	rm -rf build dist .venv

# The build tools stay installed, so that a rebuild compiles only what changed.
$(VENV)/.build-tools: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c '$(BUILD_REQUIRES)' > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement $@.txt cmake ninja
	@touch $@

$(VENV)/.installed-%: $(VENV)/.build-tools $(NATIVE)
	@echo "Building and installing; the first time takes a few minutes."
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --disable-pip-version-check \
		--no-build-isolation --config-settings=build-dir=build/dev --editable '.[$*]'
	@touch $@
