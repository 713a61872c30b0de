#!/usr/bin/env bash
# Runs a link without what Zig's linker does not know: bundles, and nanobind's list of Python's symbols.
for word in "$@"; do [[ $word == -Wl,@* ]] || command+=("${word/#-bundle/-shared}"); done
exec "${command[@]}"
