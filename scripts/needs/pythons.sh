#!/bin/bash
# Prints the version and the path of each CPython that `profile` and `heap` are tested on: Debian's, pyenv's, and for the versions
# that neither has, conda-forge's if micromamba is installed. The tests of any other version show as ignored.
set -euo pipefail

needs=$(realpath -m "$(dirname "$0")/../../target/needs")

for version in 3.8 3.9 3.10 3.11 3.12 3.13 3.14; do
    conda=$needs/python-$version
    found=
    for path in /usr/bin/python"$version" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$version".*/bin/python "$conda/bin/python"; do
        # An emulated machine may see those of its host.
        [[ -z $found ]] && "$path" -S -c "" 2>/dev/null && found=$path
    done
    if [[ -z $found ]] && command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$conda" --channel conda-forge "python=$version" >&2 && found=$conda/bin/python
    fi
    [[ -z $found ]] || echo "$version $found"
done
