# The everyday commands. noxfile.py has the whole test matrix, and CONTRIBUTING.md explains both.
PYTHON ?= python3
DEVICE ?= cuda
RESULTS ?= build/gpu/results
export WERROR ?= OFF
# uv installs no bytecode, so without a cache each test process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
MAKEFLAGS += --no-print-directory

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv
NATIVE := pyproject.toml CMakeLists.txt $(shell find cmake include src python/bindings third_party -type f)
TOOLS := .venv/test.done .venv/nox.done .venv/gradclip.done
JOBS ?= 2
NOX = $(BIN)/nox --parallel $(JOBS) --report build/$@.report.json

.PHONY: help demo test lint format docs bench wheels gpu-sim gpu-check

help: ## List these commands
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: .venv/gradclip.done ## Train a small model on two CPU ranks, beside torch's clipping
	$(BIN)/python examples/demo.py $(if $(MODEL),--model $(MODEL))

test: $(TOOLS) ## Run the C++ and Python tests
	$(NOX) --tags quick

lint: $(TOOLS) ## Run the linters and the type checker
	$(NOX) --tags lint

format: $(TOOLS) ## Format the code, and regenerate the native module's type stub
	$(BIN)/nox --sessions format

docs: .venv/nox.done ## Build the manual into build/site
	@mkdir -p build
	$(NOX) --sessions docs

bench: $(TOOLS) ## Run the CPU benchmarks; run nothing beside them
	$(BIN)/nox --sessions bench -- $(if $(ROUNDS),--rounds $(ROUNDS))

wheels: build/dist.done ## Build the sdist into dist/ and the wheels into wheelhouse/

gpu-sim: $(TOOLS) ## Run the CUDA tests on a simulated GPU
	$(NOX) --tags gpu-sim

gpu-check: ## Build, test and time the kernels on a real GPU
	$(PYTHON) tests/gpu_check.py --device $(DEVICE) --results $(RESULTS)

# The rest are files. Each is made once, and again when its sources change.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15

.venv/%.done: requirements/%.txt requirements/demo.txt requirements/pytest.txt | $(BIN)/uv
	@echo "Installing $< into .venv"
	@$(INSTALL) -r $<
	@touch $@

# A development build: CUDA code for Ampere, plus PTX for later GPUs, unless CUDAARCHS says otherwise.
.venv/gradclip.done: .venv/demo.done $(NATIVE)
	@echo "Building gradclip"
	@CUDAARCHS=$${CUDAARCHS:-80} $(INSTALL) --no-build-isolation --no-deps --reinstall -e . \
		-Cbuild-dir=build/python -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON \
		-Ccmake.define.GRADCLIP_WERROR=$(WERROR) -Ccmake.define.GRADCLIP_GPU_SIM=ON
	@touch $@

build/gpu-sim.done: .venv/gradclip.done $(wildcard tests/gpu_sim/runtime/* tests/gpu_sim/device_headers/*)
	cmake --build build/python --parallel $$(nproc) --target sim_native
	@touch $@

build/dist.done: $(NATIVE) $(shell find python/gradclip -name '*.py' -o -name '*.pyi') \
		tools/wheels.py tools/conda.py | $(BIN)/uv
	$(BIN)/python tools/wheels.py
	@touch $@
