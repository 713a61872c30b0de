#!/usr/bin/env bash
# Builds Tenun for another system, on Linux on x86-64, into build/SYSTEM:
#
#     prefix/   what the core is made from, which is built once
#     python/   that system's Python from conda-forge, with Tenun's wheel installed
#     tenun/    the C++ tests
#     dist/     the wheel, which for macOS lacks LLVM
#
#     cross-build.sh windows|arm|macos-arm|macos-intel
set -euo pipefail

system=$1
folder=$PWD/build/$system
toolchain=$PWD/cmake/toolchains/$system.cmake
uv=.venv/bin/uv
python_version=3.12
unset CXX
# The results are only tested, and this takes half the time of a release's.
optimization=-O1
strictness=
if [[ $system == macos-* ]]; then
  optimization=-O0
  # Nothing here compiles with Microsoft's compiler, so this build also refuses what that would: GNU's extensions, and
  # the iterators of arrays and string views as pointers.
  strictness="-pedantic-errors -D_LIBCPP_ABI_USE_WRAP_ITER_IN_STD_ARRAY -D_LIBCPP_ABI_USE_WRAP_ITER_IN_STD_STRING_VIEW"
  # Zig has a cache of its own.
  unset CMAKE_CXX_COMPILER_LAUNCHER
  export ZIG_GLOBAL_CACHE_DIR=$PWD/build/zig ZIG_LOCAL_CACHE_DIR=$PWD/build/zig
fi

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

# The host's headers, and archives with nothing in them.
stand_in_for_llvm() {
  mkdir -p "$folder/prefix/include" "$folder/prefix/lib"
  ln -sf "$(llvm-config-19 --includedir)"/llvm{,-c} "$folder/prefix/include/"
  for name in LLVMCore zstd z; do llvm-ar-19 crs --format=darwin "$folder/prefix/lib/lib$name.a"; done
}

prefixes=$folder/prefix
python=(-DPython_INCLUDE_DIR="$folder/python/include/python$python_version")
packages=$folder/python/lib/python$python_version/site-packages
case $system in
  windows)
    conda_platform=win-64 wheel_platform=win_amd64 uv_platform=x86_64-pc-windows-msvc
    python=(-DPython_INCLUDE_DIR="$folder/python/include" -DPython_LIBRARY="$folder/python/libs/python${python_version/./}.lib")
    packages=$folder/python/Lib/site-packages
    prefixes+=";$folder/python"
    build_dependencies
    ;;
  arm)
    conda_platform=linux-aarch64 wheel_platform=linux_aarch64 uv_platform=aarch64-manylinux_2_28
    prefixes+=";$folder/llvm/usr/lib/llvm-19;$folder/llvm/usr"
    build_dependencies -DWITH_LLVM=OFF
    unpack_llvm
    ;;
  macos-*)
    conda_platform=osx-arm64 wheel_platform=macosx_14_0_arm64
    [[ $system == macos-arm ]] || conda_platform=osx-64 wheel_platform=macosx_14_0_x86_64
    build_dependencies -DWITH_LLVM=OFF
    stand_in_for_llvm
    ;;
esac

if [[ ! -d $folder/python ]]; then
  command -v micromamba >/dev/null || { echo "The other system's Python comes through micromamba: install that first." >&2 && exit 1; }
  micromamba create --quiet --yes --prefix "$folder/python" --platform $conda_platform --channel conda-forge python=$python_version
  # Windows takes the first for the folder Lib. The second crashes Wine 8, and Python does without it.
  [[ $system != windows ]] || rm -r "$folder/python/lib" "$folder/python/DLLs/_wmi.pyd"
fi

settings=(-DCMAKE_TOOLCHAIN_FILE="$toolchain" -DCMAKE_PREFIX_PATH="$prefixes" -DCMAKE_CXX_FLAGS_RELEASE="$optimization -DNDEBUG $strictness"
  -DTENUN_TESTS=OFF -DTENUN_EXPORT_INTERNALS=OFF "${python[@]}")
$uv build --wheel --clear --out-dir "$folder/dist" --python .venv/bin/python \
  --no-build-isolation -C build-dir="$folder/tenun" -C install.strip=false -C wheel.tags="cp${python_version/./}-none-$wheel_platform" \
  "${settings[@]/#/--config-setting=cmake.args=}"
[[ $system != macos-* ]] || exit 0
$uv pip install --quiet --target "$packages" --python-platform $uv_platform --python-version $python_version --only-binary :all: \
  --reinstall-package tenun "$folder"/dist/*.whl pytest onnx==1.22.0 onnxruntime

cmake -B "$folder/tenun" -DTENUN_TESTS=ON -DTENUN_EXPORT_INTERNALS=ON --log-level=WARNING
cmake --build "$folder/tenun" --target tenun_tests
