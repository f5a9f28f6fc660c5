# The everyday commands. CONTRIBUTING.md says what each needs.
PYTHON ?= python3
FUZZ_SECONDS ?= 10
ROUNDS ?= 15
WERROR ?= OFF
DEVICE ?= cuda
RESULTS ?= build/gpu/results
OTHER_ARCH ?= $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
BIN := .venv/bin
F := tests/frameworks
INSTALL := $(BIN)/uv pip install --quiet --excludes requirements/excluded.txt
CONFIGURE := cmake -S . --log-level=WARNING -DGRADCLIP_WERROR=$(WERROR) -DGRADCLIP_TESTS=ON
BUILD := cmake --build
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
# uv installs no bytecode, so without a cache each test process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
STUBS := $(BIN)/python -m nanobind.stubgen --quiet --module gradclip._native
MAKEFLAGS += --no-print-directory
NATIVE := pyproject.toml CMakeLists.txt $(shell find cmake include src python/bindings third_party -type f)
CPP = $(shell find examples include python src tests -name '*.[ch]pp' -o -name '*.cu')

.PHONY: demo test test-cpp test-python test-other-arch sanitize fuzz examples-cpp wheels packages toolchains \
	test-hosts test-heavy test-versions test-pinned lint format bench gpu-check \
	gpu-sim gpu-sim-kernels gpu-sim-frameworks gpu-sim-trainers

demo: .venv/gradclip.done
	$(BIN)/python examples/demo.py $(if $(MODEL),--model $(MODEL))

test: test-cpp test-python

# CUDA code for Ampere alone; `make wheels` compiles it for every architecture.
test-cpp:
	CUDAARCHS=$${CUDAARCHS:-80} $(CONFIGURE) -B build/cpp -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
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

examples-cpp: test-cpp .venv/demo.done
	cmake --install build/cpp --prefix build/installed >/dev/null
	cmake -S examples/cpp -B build/examples --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
		-DCMAKE_PREFIX_PATH=$(CURDIR)/build/installed \
		-DTORCH_DIR=$$($(BIN)/python -c "import torch; print(*torch.__path__)")
	cmake -S examples/cpp -B build/embedded --log-level=WARNING -DGRADCLIP_SOURCE=$(CURDIR) \
		-DCMAKE_CUDA_ARCHITECTURES=80
	for folder in build/examples build/embedded; do \
		$(BUILD) $$folder && ctest --test-dir $$folder --output-on-failure || exit 1; done

build/dist.done: $(NATIVE) $(shell find python/gradclip -name '*.py*' -not -name '*.pyc') \
		tools/wheels.py tools/conda.py | $(BIN)/uv
	WERROR=$(WERROR) $(BIN)/python tools/wheels.py
	touch $@

wheels: build/dist.done

packages: build/dist.done .venv/test.done
	$(BIN)/pytest -q tests/packaging

toolchains: .venv/demo.done
	WERROR=$(WERROR) $(BIN)/python tools/toolchains.py $(TOOLCHAINS)

test-hosts: .venv/test.done .venv/gradclip.done
	$(BIN)/pytest -q tests/hosts

test-heavy: .venv/test.done .venv/heavy.done .venv/gradclip.done
	$(BIN)/pytest -q --disable-warnings $(F)/megatron $(F)/torchtitan --ignore-glob='*newest*'
	$(BIN)/pytest -q --disable-warnings $(F)/deepspeed/slow

# $(call beside,NAME) puts the packages of requirements/NAME.txt in front of .venv's.
beside = PYTHONPATH=$(subst $() ,:,$(addprefix $(CURDIR)/build/env/,$(1)))
PYTEST := $(BIN)/pytest -q --disable-warnings

test-versions: .venv/heavy.done .venv/gradclip.done \
		$(patsubst %,build/env/%.done,megatron-oldest megatron-newest recipes trl verl)
	$(call beside,megatron-oldest) $(PYTEST) $(F)/megatron/test_megatron.py \
		-k "(layout and tp+pp) or (pass_between and chained) or refusals"
	$(call beside,megatron-newest) $(PYTEST) $(F)/megatron/test_megatron_newest.py \
		$(F)/megatron/test_megatron.py -k "newest or refusals"
	$(call beside,trl recipes) $(PYTEST) $(F)/recipes
	$(call beside,verl) $(PYTEST) -p no:huggingface_hub $(F)/verl/test_verl_plugin.py

OLD_DEEPSPEEDS := 0.15.0 0.18.0 0.19.9

test-pinned: build/env/torchrec/gradclip.done build/env/xla/gradclip.done \
		$(OLD_DEEPSPEEDS:%=build/env/deepspeed-%.done) \
		build/env/axolotl.done .venv/test.done .venv/gradclip.done
	PYTHONPATH=build/env/axolotl $(BIN)/pytest -q $(F)/axolotl
	build/env/torchrec/bin/pytest -q $(F)/torchrec/test_torchrec*.py $(F)/transformers
	build/env/xla/bin/pytest -q $(F)/xla/test_xla.py $(F)/habana \
		$(F)/common/test_resuming.py \
		tests/python/local/test_cases.py tests/python/local/test_errors.py \
		tests/python/clipper/test_step.py tests/python/ranks/test_layouts.py -k "not billion and not the_31"
	build/env/xla/bin/pytest -q $(F)/xla/test_xla_frameworks.py
	for version in $(OLD_DEEPSPEEDS); do $(call beside,deepspeed-$$version) \
		build/env/xla/bin/pytest -q $(F)/deepspeed/old_versions || exit 1; done

build/tools/bin/actionlint:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/tools --channel conda-forge actionlint

# clang-tidy reads the compile commands of the other builds.
lint: .venv/test.done .venv/gradclip.done build/tools/bin/actionlint
	@test -d build/sanitize -a -d build/examples || $(MAKE) sanitize examples-cpp
	@clang-format --dry-run --Werror $(CPP)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(STUBS) -o build/_native.pyi && diff build/_native.pyi python/gradclip/_native.pyi
	$(BIN)/mypy
	$(BIN)/lint-imports
	build/tools/bin/actionlint .github/workflows/*.yml
	sh .ci/tidy

format: .venv/test.done .venv/gradclip.done
	@clang-format -i $(CPP)
	$(STUBS) -o python/gradclip/_native.pyi
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format .

bench: .venv/test.done .venv/gradclip.done build/env/torchrec/gradclip.done
	$(BIN)/python -m benchmarks trainers local scaling step tracing distributed --rounds $(ROUNDS) --json build/bench.json
	$(BIN)/python benchmarks/chart.py build/bench.json build/speed.png
	build/env/torchrec/bin/python -m benchmarks frameworks --rounds $(ROUNDS)

build/gpu-sim.done: .venv/gradclip.done $(wildcard tests/gpu_sim/runtime/* tests/gpu_sim/device_headers/*)
	$(BUILD) build/python --target sim_native
	touch $@

# The tests that follow GRADCLIP_TEST_DEVICE. The stand-in leaves out those with gigabytes of values,
# and the portable path that of ties, since it promises no last bit.
ON_STAND_IN := tests/gpu_sim/run -m pytest -q --disable-warnings
NOT_HUGE := not billion and not the_31

gpu-sim: gpu-sim-kernels gpu-sim-frameworks gpu-sim-trainers

gpu-sim-kernels: .venv/test.done build/gpu-sim.done
	$(BUILD) build/python --target sim_tests
	build/python/tests/gpu_sim/sim_tests --gtest_brief=1
	$(ON_STAND_IN) tests/gpu_sim $(wildcard $(F)/*/simulated_gpu)
	$(ON_STAND_IN) -m any_device tests/python -k "$(NOT_HUGE)"
	GRADCLIP_CUDA_KERNELS=0 $(ON_STAND_IN) -m any_device tests/python/local \
		tests/python/clipper/test_step.py tests/python/clipper/test_rules.py \
		-k "$(NOT_HUGE) and not test_ties"

gpu-sim-frameworks: .venv/test.done build/gpu-sim.done build/env/torchrec-optim.done
	PYTHONPATH=$(CURDIR)/build/env/torchrec-optim $(ON_STAND_IN) -m any_device \
		$(addprefix $(F)/,accelerate common deepspeed lightning optimizers transformers) $(F)/torchrec/test_torchrec_optimizer.py

gpu-sim-trainers: .venv/heavy.done build/gpu-sim.done build/env/megatron-newest.done build/env/verl.done
	$(ON_STAND_IN) -m any_device $(F)/megatron/test_megatron.py $(F)/torchtitan/test_torchtitan.py
	$(call beside,megatron-newest) $(ON_STAND_IN) -m any_device $(F)/megatron/test_megatron_newest.py
	$(call beside,verl) $(ON_STAND_IN) -p no:huggingface_hub $(F)/verl/test_verl_engines.py

gpu-check:
	$(PYTHON) tests/gpu_check.py --device $(DEVICE) --results $(RESULTS)

# Environments. Each is made once, and again when its requirements change.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15

.venv/%.done: requirements/%.txt requirements/demo.txt requirements/pytest.txt | $(BIN)/uv
	@echo "Installing $< into .venv"
	@$(INSTALL) --python .venv -r $<
	@touch $@

# A development build: CUDA code for Ampere, plus PTX for later GPUs, unless CUDAARCHS says otherwise.
.venv/gradclip.done: .venv/demo.done $(NATIVE)
	@echo "Building gradclip"
	@CUDAARCHS=$${CUDAARCHS:-80} $(INSTALL) --python .venv --no-build-isolation --no-deps --reinstall \
		-e . -Cbuild-dir=build/python -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON \
		-Ccmake.define.GRADCLIP_WERROR=$(WERROR) -Ccmake.define.GRADCLIP_GPU_SIM=ON
	@touch $@

.PRECIOUS: build/env/%/requirements.done
build/env/%/requirements.done: requirements/%.txt requirements/pytest.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) -r $<
	touch $@

# Packages that lie beside .venv, without their dependencies.
BESIDE := axolotl megatron-newest megatron-oldest recipes trl verl
build/env/megatron-newest.done: AS_PYTHON := --python-version 3.12
$(BESIDE:%=build/env/%.done): build/env/%.done: requirements/%.txt | $(BIN)/uv
	rm -rf build/env/$*
	$(INSTALL) --python .venv $(AS_PYTHON) --no-deps --target build/env/$* -r $<
	touch $@

build/env/deepspeed-%.done: | $(BIN)/uv
	rm -rf build/env/deepspeed-$*
	$(INSTALL) --python .venv --no-deps --target build/env/deepspeed-$* deepspeed==$*
	touch $@

# TorchRec's optimizers beside .venv's torch. Its __init__ imports FBGEMM, which needs another torch.
build/env/torchrec-optim.done: requirements/torchrec.txt | $(BIN)/uv
	rm -rf build/env/torchrec-optim
	$(INSTALL) --python .venv --no-deps --target build/env/torchrec-optim $$(grep ^torchrec $<)
	rm build/env/torchrec-optim/torchrec/__init__.py
	touch $@

# One wheel serves every torch.
build/env/%/gradclip.done: build/env/%/requirements.done build/dist.done
	$(INSTALL) --python $(@D) --no-deps --reinstall --no-index --find-links wheelhouse gradclip
	touch $@
