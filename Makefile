# Every target installs what it lacks: system packages, then .venv with PyTorch and Tenun.

PYTHON ?= python3
LLVM_VERSION ?= 19
# Earlier versions of clang-tidy also search the system's headers, which takes several times as long.
TIDY_VERSION ?= 22
# Where PyTorch comes from. Its default wheel is 3 GB with CUDA; the index of CPU-only wheels saves most of that.
TORCH_INDEX ?=
# Options for the demo, such as ARGS=--full, or for the benchmark, such as ARGS=train-vgg16.
ARGS ?=
# `make conformance` gives each device this many times its usual random graphs, from this seed on.
SCALE ?= 20
SEED ?= 2000000
CUDA_GRAPHS := 60
# The processes among which `make test` shares a suite.
SHARDS ?= 2

export LLVM_VERSION TIDY_VERSION
# One name for the compiler in all builds, so that they share ccache's objects.
ifeq ($(origin CXX),default)
  CXX := c++
endif
export CXX
# Without bytecode, each of the many processes that tests start would compile PyTorch's Python anew.
unexport PYTHONDONTWRITEBYTECODE
export CMAKE_GENERATOR := Ninja
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
# Lets ccache keep what is compiled with a precompiled header.
export CCACHE_SLOPPINESS := pch_defines,time_macros

ifeq ($(shell uname),Darwin)
  LLVM_PREFIX := $(shell brew --prefix)/opt/llvm@$(LLVM_VERSION)
  export CMAKE_PREFIX_PATH := $(LLVM_PREFIX):$(shell brew --prefix)
  CLANG_FORMAT := $(LLVM_PREFIX)/bin/clang-format
  CLANG_TIDY := $(LLVM_PREFIX)/bin/clang-tidy
  DEMO_DATA := --download
else
  CLANG_FORMAT := clang-format-$(LLVM_VERSION)
  CLANG_TIDY := clang-tidy-$(TIDY_VERSION)
endif

BIN := .venv/bin
SYSTEM := PYTHON=$(PYTHON) scripts/install-system.sh
UV_INSTALL := $(BIN)/uv pip install --python $(BIN)/python
# Keeps an installation from changing the PyTorch that the bridge was built for.
SAME_TORCH = $$($(BIN)/uv pip freeze --python $(BIN)/python | grep '^torch==')
CXX_FILES = $(shell find include src tests bench examples -name '*.cpp' -o -name '*.h')
SANITIZE := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
# Tests start from an empty kernel cache and no settings, and leave the user's alone.
FRESH_CACHE = rm -rf build/kernels && TENUN_CACHE_DIR=$(CURDIR)/build/kernels XDG_CONFIG_HOME=$(CURDIR)/build/kernels \
  POCL_CACHE_DIR=$(CURDIR)/build/pocl
# Runs the command that follows once for each shard of a GoogleTest program.
SHARDED = sh -c 'seq 0 $$(($(SHARDS) - 1)) | xargs -P $(SHARDS) -I @ env GTEST_TOTAL_SHARDS=$(SHARDS) GTEST_SHARD_INDEX=@ "$$@"' -

.NOTPARALLEL:
.PHONY: demo test bench conformance format install lint tidy test-cpp test-sanitized test-python test-emitted test-validated \
  test-cuda test-metal test-metal-driver test-portable test-windows test-arm test-macos test-oclgrind test-threads wheel \
  gpu-kit gpu-stats ptxas recent-mesa linters cpp-tests

demo: install
	@$(SYSTEM) dataset
	$(BIN)/python examples/train_vgg16.py $(DEMO_DATA) $(ARGS)

STAGES := install cpp-tests lint test-cpp test-cuda test-metal-driver test-python test-emitted test-validated test-oclgrind test-sanitized tidy
test:
	@scripts/run-stages.sh "$(MAKE)" $(STAGES)

bench: install
	@$(UV_INSTALL) --group bench $(SAME_TORCH)
	@$(UV_INSTALL) --no-deps openvino # Its one other dependency only reports usage to its makers.
	$(BIN)/python bench/speed.py --json build/speed.json $(ARGS)
ifneq ($(ARGS),)
	$(BIN)/python bench/chart.py build/speed.svg build/speed.json
else
	$(BIN)/python bench/limits.py
	TENUN_DEVICE=cpu $(BIN)/python bench/matmul.py
	@$(UV_INSTALL) --group networks $(SAME_TORCH)
	$(BIN)/python bench/everyday.py --json build/everyday.json
	$(BIN)/python bench/chart.py docs/speed.svg build/speed.json build/everyday.json
endif

conformance: CUDA_GRAPHS := 1000
conformance: cpp-tests recent-mesa test-cuda test-metal test-arm test-portable test-threads wheel ptxas
	@$(SYSTEM) dataset
	@$(UV_INSTALL) --group test --group libraries --group onnx-libraries $(SAME_TORCH)
	$(FRESH_CACHE) $(BIN)/python -m pytest -q tests/conformance
	$(FRESH_CACHE) TENUN_TEST_SEED=$(SEED) TENUN_TEST_SCALE=$(SCALE) build/release/tenun_tests --gtest_brief=1

wheel: install
	$(BIN)/uv build --wheel --clear --python $(BIN)/python --no-build-isolation -C build-dir=build/package

gpu-kit: cpp-tests
	$(PYTHON) tools/gpu-check --pack build/release

gpu-stats: install cpp-tests ptxas
	@$(SYSTEM) compilers
	@scripts/unpack-radv.sh build/radv
	@command -v nvdisasm >/dev/null || $(UV_INSTALL) --no-deps --group nvdisasm
	$(BIN)/python bench/gpu_stats.py $(ARGS)

format: linters
	@$(CLANG_FORMAT) -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

install: $(BIN)/uv
	@$(SYSTEM) build
	@$(UV_INSTALL) $(if $(TORCH_INDEX),--default-index $(TORCH_INDEX)) 'torch>=2.11'
	@$(UV_INSTALL) --group build
	@echo "Building Tenun into .venv, which takes some minutes the first time."
	@$(UV_INSTALL) --no-build-isolation --reinstall-package tenun -C build-dir=build/package --editable .

lint: linters install
	@echo "$(CLANG_FORMAT) --dry-run" && $(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

tidy: linters install cpp-tests
	@$(BIN)/python scripts/tidy.py --program $(CLANG_TIDY) --builds build/package build/release -- $(filter %.cpp,$(CXX_FILES))

test-cpp: cpp-tests
	$(FRESH_CACHE) $(SHARDED) build/release/tenun_tests --gtest_brief=1

# On the test double of NVIDIA's driver, which only Linux has.
test-cuda: cpp-tests
ifeq ($(shell uname),Linux)
	build/release/cuda_tests --gtest_brief=1
	$(FRESH_CACHE) LD_LIBRARY_PATH=build/release/cuda_double TENUN_DEVICE=cuda TENUN_TEST_GRAPHS=$(CUDA_GRAPHS) \
	  $(SHARDED) build/release/tenun_tests --gtest_brief=1 --gtest_filter='Devices/*'
endif

# On the test double of Metal, which only Linux has.
test-metal-driver: cpp-tests
ifeq ($(shell uname),Linux)
	build/release/metal_tests --gtest_brief=1 --gtest_filter='-Slow*'
endif

test-metal: cpp-tests
ifeq ($(shell uname),Linux)
	$(FRESH_CACHE) build/release/metal_tests --gtest_brief=1
	$(FRESH_CACHE) LD_LIBRARY_PATH=build/release/metal_double TENUN_DEVICE=metal,metal:1 TENUN_TEST_GRAPHS=60 \
	  $(SHARDED) build/release/tenun_tests --gtest_brief=1 --gtest_filter='Devices/*:Targets/Attention.*/metal*'
endif

test-portable: test-macos test-windows

# The core built for another system, and run there under emulation or only linked. The first `test-windows` builds LLVM.
test-windows test-arm test-macos: test-%: $(BIN)/uv
ifeq ($(shell uname -sm),Linux x86_64)
	@$(SYSTEM) build test cross $*
	@$(UV_INSTALL) --group build --group test $(if $(filter macos,$*),'ziglang~=0.17.0')
	$(foreach system,$(if $(filter macos,$*),macos-arm macos-intel,$*),scripts/cross-build.sh $(system) &&) true
	$(if $(filter windows,$*),xvfb-run -a) $(BIN)/python -m pytest -q --numprocesses $(SHARDS) tests/systems/test_$**.py
endif

# The drivers have tests of their own here, but compile too slowly to repeat the device suite. PoCL is the only OpenCL driver,
# since Intel's ends a sanitized process as it loads.
test-sanitized:
	@$(SYSTEM) build test
	cmake -B build/sanitized -DTENUN_TESTS=ON -DTENUN_PYTHON=OFF -DCMAKE_CXX_FLAGS='$(SANITIZE)' --log-level=WARNING
	cmake --build build/sanitized --target tenun_tests
	mkdir -p build/sanitized/icd && ln -sf /etc/OpenCL/vendors/pocl.icd build/sanitized/icd/
	$(FRESH_CACHE) OCL_ICD_VENDORS=$(CURDIR)/build/sanitized/icd/ TENUN_DEVICE=cpu,interpreter \
	  $(SHARDED) build/sanitized/tenun_tests --gtest_brief=1

test-threads:
	@$(SYSTEM) build test
	cmake -B build/threads -DTENUN_TESTS=ON -DTENUN_PYTHON=OFF -DCMAKE_CXX_FLAGS='-g1 -fsanitize=thread' --log-level=WARNING
	cmake --build build/threads --target tenun_tests
	$(FRESH_CACHE) TENUN_DEVICE=cpu TENUN_TEST_GRAPHS=20 build/threads/tenun_tests --gtest_brief=1 \
	  --gtest_filter='Threads.*:Caches.*:*Check*:Devices/RandomGraphsOn.*'

test-python: install cpp-tests
	@$(UV_INSTALL) --group test torchvision $(SAME_TORCH)
	$(FRESH_CACHE) $(BIN)/python -m pytest -q --numprocesses $(SHARDS) --dist loadfile

test-emitted: cpp-tests install ptxas recent-mesa
	@$(UV_INSTALL) --group test
	$(FRESH_CACHE) $(BIN)/python -m pytest -q tests/conformance/test_emitted_kernels.py -k 'train-mlp and x8'

test-validated: cpp-tests recent-mesa $(BIN)/uv
	@$(UV_INSTALL) --group test
	$(FRESH_CACHE) TENUN_TEST_GRAPHS=10 $(BIN)/python -m pytest -q tests/conformance/test_vulkan_validation.py -k 'not suite'

test-oclgrind: cpp-tests install
	@$(UV_INSTALL) --group test
	$(FRESH_CACHE) $(BIN)/python -m pytest -q tests/conformance/test_oclgrind.py -k 'race or sample'

# Without the rest of NVIDIA's compiler, which would change the versions of PyTorch's libraries.
ptxas: $(BIN)/uv
	@command -v ptxas >/dev/null || $(UV_INSTALL) --no-deps --group ptxas

# The software drivers of Linux distributions have no cooperative matrices yet.
recent-mesa:
ifeq ($(shell uname),Linux)
	@[ -d build/mesa ] || ! command -v micromamba >/dev/null || \
	  micromamba create --quiet --yes --prefix $(CURDIR)/build/mesa --channel conda-forge 'mesa-lavapipe>=26' vulkan-validation-layers spirv-tools
endif

cpp-tests:
	@$(SYSTEM) build test
	cmake -B build/release -DTENUN_TESTS=ON -DTENUN_PYTHON=OFF -DCMAKE_BUILD_TYPE=Release --log-level=WARNING
	cmake --build build/release

linters: $(BIN)/uv
	@$(SYSTEM) lint
	@$(UV_INSTALL) --group lint

$(BIN)/uv:
	@$(SYSTEM) python
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
