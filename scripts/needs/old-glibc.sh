#!/bin/bash
# Usage: old-glibc.sh [MACHINE]
# Prints the version and the folder of each old glibc that libgotcha is tested on. micromamba fetches them from conda-forge,
# and without it those tests show as ignored. A folder has `sysroot`, and in `lib` a libgcc and a libstdc++ that suit it.
set -euo pipefail

machine=${1:-$(uname -m)}
platform=linux-${machine/x86_64/64}
needs=$(realpath -m "$(dirname "$0")/../../target/needs")

# Those of RHEL 8, and of RHEL 9, in which libdl and libpthread have become part of libc.
for version in 2.28 2.34; do
    folder=$needs/glibc-$version-$machine
    if [[ ! -e $folder/sysroot ]] && command -v micromamba >/dev/null; then
        CONDA_OVERRIDE_GLIBC=$version micromamba create --quiet --yes --prefix "$folder" --platform "$platform" \
            --channel conda-forge "sysroot_$platform=$version" libgcc libstdcxx >&2
        ln -s "$machine-conda-linux-gnu/sysroot" "$folder"
    fi
    [[ ! -e $folder/sysroot ]] || echo "$version $folder"
done
