#!/usr/bin/env bash
# Installs the system packages that are missing for the given purposes, through apt or, on a Mac, Homebrew.
#
#     install-system.sh python|build|test|lint|cross|arm|windows|compilers|dataset...
set -euo pipefail

llvm=${LLVM_VERSION:-19}

has_python() {
  "${PYTHON:-python3}" -c '
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 10) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null
}

apt_packages() {
  case $1 in
    python) has_python || echo ca-certificates python3 python3-venv python3-dev ;;
    build)
      echo g++ cmake ninja-build ccache "llvm-$llvm-dev" libzstd-dev zlib1g-dev libfmt-dev libxxhash-dev
      echo libvulkan-dev glslang-dev glslang-tools spirv-tools opencl-c-headers libprotozero-dev
      ;;
    test)
      echo libgtest-dev libgmock-dev "clang-$llvm"
      echo mesa-vulkan-drivers vulkan-validationlayers spirv-cross
      echo ocl-icd-libopencl1 pocl-opencl-icd oclgrind
      ;;
    lint) echo "clang-format-$llvm" "clang-tidy-${TIDY_VERSION:-$llvm}" ;;
    cross) echo clang-19 lld-19 llvm-19 ;;
    arm) echo g++-aarch64-linux-gnu qemu-user ;;
    windows) echo g++-mingw-w64-x86-64-posix wine wine64 xvfb xauth ;;
    compilers) echo intel-opencl-icd ;;
    dataset) echo dataset-fashion-mnist ;;
  esac
}

brew_packages() {
  case $1 in
    python) has_python || echo python ;;
    build)
      echo cmake ninja ccache "llvm@$llvm" zstd fmt xxhash protozero
      echo vulkan-headers glslang spirv-tools opencl-headers
      ;;
    test) echo googletest molten-vk vulkan-loader vulkan-validationlayers spirv-cross ;;
    lint) echo "llvm@$llvm" ;;
  esac
}

apt_has() { [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]; }
brew_has() { brew list --versions "$1" >/dev/null; }

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update || echo "Some package lists could not be updated; trying with those at hand."
  "${apt[@]}" install --no-install-recommends "$@"
}
brew_install() { brew install "$@"; }

if [[ $(uname) == Darwin ]]; then
  command -v brew >/dev/null || { echo "Tenun's libraries come from Homebrew: install that first." >&2 && exit 1; }
  manager=brew
elif command -v apt-get >/dev/null; then
  manager=apt
else
  for purpose in "$@"; do
    packages=$(apt_packages "$purpose")
    [[ -z $packages ]] || echo "There is no apt here; going on as if this system had its equivalents of: $packages"
  done
  exit 0
fi

missing=()
for purpose in "$@"; do
  for package in $("${manager}_packages" "$purpose"); do
    "${manager}_has" "$package" || missing+=("$package")
  done
done
if ((${#missing[@]} > 0)); then
  echo "Installing with $manager: ${missing[*]}"
  "${manager}_install" "${missing[@]}"
fi
