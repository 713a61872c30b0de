# Builds and tests the wheels of a release, and keeps them as artifacts of the run. It publishes nothing.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CIBUILDWHEEL_VERSION: 4.4.0
  MANYLINUX_VERSION: 2026.12.09-1
  # PyTorch's own wheels ask for as much.
  MACOSX_DEPLOYMENT_TARGET: "14.0"
  CMAKE_GENERATOR: Ninja

jobs:
  wheels:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2022]

    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"

      # The steps before cibuildwheel's run in the same image as it does, by way of $BUILDER.
      - name: Use the compilers of manylinux
        if: runner.os == 'Linux'
        run: |
          image="quay.io/pypa/manylinux_2_28_$(uname -m):$MANYLINUX_VERSION"
          docker run --detach --name builder --volume "$PWD:$PWD" --workdir "$PWD" --env CMAKE_GENERATOR "$image" sleep infinity
          docker exec --env PIPX_BIN_DIR=/usr/local/bin builder pipx install ninja
          {
            echo "BUILDER=docker exec builder"
            echo "CIBW_MANYLINUX_X86_64_IMAGE=$image"
            echo "CIBW_MANYLINUX_AARCH64_IMAGE=$image"
            echo "COMPILER=$MANYLINUX_VERSION"
          } >> "$GITHUB_ENV"

      - name: Use Apple's compiler
        if: runner.os == 'macOS'
        run: echo "COMPILER=$(c++ -dumpversion)-$MACOSX_DEPLOYMENT_TARGET" >> "$GITHUB_ENV"

      - name: Use Microsoft's compiler
        if: runner.os == 'Windows'
        shell: python
        run: |
          import os, runpy
          variables = runpy.run_path("python/tenun/torch/_bridge_build.py")["visual_studio_environment"]()
          variables |= {"CC": "cl", "CXX": "cl", "COMPILER": variables["VCTOOLSVERSION"]}
          with open(os.environ["GITHUB_ENV"], "a", encoding="utf-8") as file:
              file.writelines(f"{name}={value}\n" for name, value in variables.items() if os.environ.get(name) != value)

      - name: Restore LLVM and the other dependencies
        id: restore
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: build/prefix
          key: dependencies-${{ matrix.runner }}-${{ env.COMPILER }}-${{ hashFiles('cmake/dependencies/**') }}

      - name: Build them
        if: steps.restore.outputs.cache-hit != 'true'
        run: |
          $BUILDER cmake -S cmake/dependencies -B "$RUNNER_TEMP/deps" --install-prefix "$PWD/build/prefix"
          $BUILDER cmake --build "$RUNNER_TEMP/deps"

      # At once, so that a later failure does not lose an hour's work.
      - name: Save them
        if: steps.restore.outputs.cache-hit != 'true'
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: build/prefix
          key: ${{ steps.restore.outputs.cache-primary-key }}

      - name: Run the C++ tests
        run: |
          $BUILDER cmake -B "$RUNNER_TEMP/tests" -DCMAKE_PREFIX_PATH="$PWD/build/prefix" -DCMAKE_BUILD_TYPE=Release \
            -DTENUN_TESTS=ON -DTENUN_PYTHON=OFF
          $BUILDER cmake --build "$RUNNER_TEMP/tests" --target tenun_tests
          $BUILDER env TENUN_DEVICE=cpu "$RUNNER_TEMP/tests/tenun_tests" --gtest_brief=1 --gtest_filter='-Vulkan*:OpenCl.*'

      - name: Build and test the wheels
        run: |
          python -m pip install "cibuildwheel==$CIBUILDWHEEL_VERSION"
          python -m cibuildwheel --output-dir wheelhouse

      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error

      # A runner's GPU is virtual or absent, so a failure here is something to read, and does not stop a release.
      - name: Report on the runner's devices
        continue-on-error: true
        run: |
          python -m pip install wheelhouse/*-abi3-*.whl
          python -m tenun setup --report

      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-${{ matrix.runner }}
          path: tenun-report.md
