#!/usr/bin/env bash
# Builds Tenun for another system, on Linux on x86-64, into build/SYSTEM:
#
#     prefix/   what the core is made from, which is built once
#     python/   that system's Python from conda-forge, with Tenun's wheel installed
#     tenun/    the C++ tests
#
#     cross-build.sh windows|arm
set -euo pipefail

system=$1
folder=$PWD/build/$system
toolchain=$PWD/cmake/toolchains/$system.cmake
uv=.venv/bin/uv
python_version=3.12
# The results are only tested, and this takes half the time of a release's.
optimization=-O1
unset CXX

build_dependencies() {
  cmake -S cmake/dependencies -B "$folder/dependencies" --toolchain "$toolchain" --install-prefix "$folder/prefix" \
    -DDOWNLOADS="$PWD/build/downloads" -DOPTIMIZATION=$optimization --log-level=WARNING "$@"
  env -u CMAKE_CXX_COMPILER_LAUNCHER cmake --build "$folder/dependencies"
}

# Debian has it for Arm. Its lists and packages are kept apart from the system's.
unpack_llvm() {
  [[ ! -e $folder/llvm ]] || return 0
  local apt=$folder/apt
  mkdir -p "$apt/lists/partial"
  local options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt")
  apt-get "${options[@]}" update || echo "Some package lists could not be updated; trying with those at hand."
  (cd "$apt" && apt-get "${options[@]}" download llvm-19-dev:arm64 libzstd-dev:arm64 zlib1g-dev:arm64)
  for package in "$apt"/*.deb; do dpkg --extract "$package" "$apt/root"; done
  mv "$apt/root" "$folder/llvm"
  rm -r "$apt"
}

case $system in
  windows)
    build_dependencies
    conda_platform=win-64 wheel_platform=win-amd64 uv_platform=x86_64-pc-windows-msvc
    prefixes=$folder/prefix
    python=(-DPython_INCLUDE_DIR="$folder/python/include" -DPython_LIBRARY="$folder/python/libs/python${python_version/./}.lib")
    packages=$folder/python/Lib/site-packages
    ;;
  arm)
    build_dependencies -DWITH_LLVM=OFF
    unpack_llvm
    conda_platform=linux-aarch64 wheel_platform=linux-aarch64 uv_platform=aarch64-manylinux_2_28
    prefixes="$folder/prefix;$folder/llvm/usr/lib/llvm-19;$folder/llvm/usr"
    python=(-DPython_INCLUDE_DIR="$folder/python/include/python$python_version")
    packages=$folder/python/lib/python$python_version/site-packages
    ;;
esac

if [[ ! -d $folder/python ]]; then
  command -v micromamba >/dev/null || { echo "The other system's Python comes through micromamba: install that first." >&2 && exit 1; }
  micromamba create --quiet --yes --prefix "$folder/python" --platform $conda_platform --channel conda-forge python=$python_version
  # Windows takes it for the folder Lib.
  [[ $system != windows ]] || rm -r "$folder/python/lib"
fi

settings=(-DCMAKE_TOOLCHAIN_FILE="$toolchain" -DCMAKE_PREFIX_PATH="$prefixes" -DCMAKE_CXX_FLAGS_RELEASE="$optimization -DNDEBUG"
  -DTENUN_TESTS=OFF -DTENUN_EXPORT_INTERNALS=OFF "${python[@]}")
_PYTHON_HOST_PLATFORM=$wheel_platform $uv build --wheel --clear --out-dir "$folder/dist" --python .venv/bin/python \
  --no-build-isolation -C build-dir="$folder/tenun" -C wheel.py-api= -C wheel.tags="cp${python_version/./}-none-${wheel_platform/-/_}" \
  "${settings[@]/#/--config-setting=cmake.args=}"
$uv pip install --quiet --target "$packages" --python-platform $uv_platform --python-version $python_version --only-binary :all: \
  --reinstall-package tenun "$folder"/dist/*.whl pytest onnx==1.22.0

cmake -B "$folder/tenun" -DTENUN_TESTS=ON -DTENUN_EXPORT_INTERNALS=ON --log-level=WARNING
cmake --build "$folder/tenun" --target tenun_tests
