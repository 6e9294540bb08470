#!/bin/bash
# Fetches DFTracer, a real client of libgotcha, unless it is there already, and prints its folder.
# The tests run it on our library. The benchmark takes the GOTCHA that it bundles as the peer.
set -euo pipefail

version=2.2.0
python=$(python3 -c 'import sys; print(sys.implementation.cache_tag)')
folder=$(realpath -m "$(dirname "$0")/../../target/needs/dftracer-$version-$python")

if [[ ! -d $folder ]]; then
    mkdir -p "${folder%/*}"
    partial=$(mktemp -d "$folder.XXXXXX")
    trap 'rm -rf "$partial"' EXIT
    python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
        --target "$partial" "dftracer==$version" >&2
    mv --no-target-directory "$partial" "$folder"
fi
echo "$folder"
