# The everyday commands. CONTRIBUTING.md says what each needs.
PYTHON ?= python3
FUZZ_SECONDS ?= 10
OTHER_ARCH ?= $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --excludes requirements/excluded.txt
CONFIGURE := cmake -S . --log-level=WARNING -DGRADCLIP_WERROR=ON -DGRADCLIP_TESTS=ON
BUILD := cmake --build
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
MAKEFLAGS += --no-print-directory
NATIVE := pyproject.toml CMakeLists.txt $(shell find cmake include src python/bindings -type f)
CPP = $(shell find examples include python src tests -name '*.[ch]pp' -o -name '*.cu')

.PHONY: demo test test-cpp test-python test-other-arch sanitize fuzz examples-cpp packages \
	test-pinned lint format bench gpu-check

demo: .venv/gradclip.done
	$(BIN)/python examples/demo.py $(if $(MODEL),--model $(MODEL))

test: test-cpp test-python

test-cpp:
	$(CONFIGURE) -B build/cpp -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	$(BUILD) build/cpp
	ctest --test-dir build/cpp --output-on-failure

test-python: .venv/test.done .venv/gradclip.done
	$(BIN)/pytest

test-other-arch:
	$(CONFIGURE) -B build/$(OTHER_ARCH) -DGRADCLIP_CUDA=OFF -DCMAKE_SYSTEM_NAME=Linux \
		-DCMAKE_SYSTEM_PROCESSOR=$(OTHER_ARCH) \
		-DCMAKE_C_COMPILER=$(subst _,-,$(OTHER_ARCH))-linux-gnu-gcc \
		-DCMAKE_CXX_COMPILER=$(subst _,-,$(OTHER_ARCH))-linux-gnu-g++ \
		'-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-$(OTHER_ARCH);-L;/usr/$(OTHER_ARCH)-linux-gnu'
	$(BUILD) build/$(OTHER_ARCH)
	ctest --test-dir build/$(OTHER_ARCH) --output-on-failure

sanitize:
	$(CONFIGURE) -B build/sanitize -DGRADCLIP_CUDA=OFF -DGRADCLIP_FUZZ=ON \
		-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
		'-DCMAKE_CXX_FLAGS_RELEASE=-O1 -gline-tables-only' \
		'-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all'
	$(BUILD) build/sanitize
	ctest --test-dir build/sanitize --output-on-failure

fuzz: sanitize
	cd build/sanitize && printf '%s\n' norm state | xargs -P2 -I{} \
		env tests/fuzz/fuzz_{} -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_funcs=0 -print_final_stats=1

# Environments. Each is made once, and again when its requirements change.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/%.done: requirements/%.txt requirements/demo.txt requirements/pytest.txt | $(BIN)/uv
	@echo "Installing $< into .venv"
	@$(INSTALL) --python .venv -r $<
	@touch $@

# A development build: CUDA code for Ampere, plus PTX for later cards, unless CUDAARCHS says otherwise.
.venv/gradclip.done: .venv/demo.done $(NATIVE)
	@echo "Building gradclip"
	@CUDAARCHS=$${CUDAARCHS:-80} $(INSTALL) --python .venv --no-build-isolation --no-deps --reinstall \
		-e . -Cbuild-dir=build/python -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
	@touch $@

# One wheel serves every torch, so these environments share the one that `packages` has tested.
build/env/%/done: requirements/%.txt requirements/pytest.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) -r $<
	touch $@
