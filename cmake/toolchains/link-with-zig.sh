#!/usr/bin/env bash
# Runs a link without nanobind's list of Python's symbols, which Zig's linker cannot read.
for word in "$@"; do [[ $word == -Wl,@* ]] || command+=("$word"); done
exec "${command[@]}"
