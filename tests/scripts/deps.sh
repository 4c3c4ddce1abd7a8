#!/bin/bash
# tools/deps on a system without apt, which a PATH with only a few programs stands for.
set -euo pipefail
deps=$(dirname "$(readlink -f "$0")")/../../tools/deps
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for program in c++ meson ninja pkg-config; do ln -s "$(PATH=/usr/bin:$PATH command -v "$program")" "$scratch"; done

without_apt() { env -u CXX PATH="$scratch" "$@" "$deps" demo 2>&1; }

without_apt || { echo "it should carry on where nothing is missing" && exit 1; }
rm "$scratch/ninja"
said=$(without_apt PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR="$scratch") && { echo "it should fail" && exit 1; }
echo "$said"
[[ $said == *"ninja (Debian's ninja-build)"* && $said == *"pkg-config module libsodium"* && $said != *meson* ]]
