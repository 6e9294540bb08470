# shellcheck shell=bash
# The words that `build:` and `run:` lines use. toolchain.rs sets the variables.
set -Eeuo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
ulimit -c 0

if [[ $CROSS ]]; then
    compiler=(aarch64-linux-gnu-gcc -B"$CROSS/linkers" -fuse-ld="$LINKER")
    rust_compiler=("$CROSS/rustc" --target aarch64-unknown-linux-gnu -C linker=aarch64-linux-gnu-gcc)
    rust_compiler+=(-C link-arg=-B"$CROSS/linkers")
    emulator=(qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$CROSS/lib")
else
    compiler=(gcc -fuse-ld="$LINKER")
    rust_compiler=(rustc)
    emulator=()
fi

# An old glibc takes the place of the system's. Only a program that uses its libdl or libpthread gets them.
system=()
if [[ $OLD_GLIBC ]]; then
    sysroot=$OLD_GLIBC/sysroot
    system=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$OLD_GLIBC/lib")
    system+=("-Wl,--dynamic-linker=$(echo "$sysroot"/lib64/ld-linux*),-rpath,$sysroot/lib64:$OLD_GLIBC/lib")
    for word in "${system[@]}"; do rust_compiler+=(-C link-arg="$word"); done
    # libstdc++ has no such run path, so the program loads what that needs.
    [[ $SOURCE != *.cpp ]] || system+=("$sysroot"/lib64/lib{m.so.6,dl.so.2,pthread.so.0})
    # shellcheck disable=SC2054
    system+=(-lgcc_s -Wl,--as-needed -ldl -lpthread)
fi

c() {
    "${compiler[@]}" -O1 -Wall -Wextra -Werror -D_GNU_SOURCE -I"$PREFIX/include" -I"$LIBRARIES" \
        -L. -L"$PREFIX/lib" -Wl,--no-as-needed,-rpath,"$PWD:$PREFIX/lib" "$@" "${system[@]}"
}

# library NAME SOURCE FLAGS...: builds libNAME.so from SOURCE.c in this folder.
library() { c -fPIC -shared -o "lib$1.so" "$LIBRARIES/$2.c" "${@:3}"; }

# plugin NAME FLAGS...: builds libNAME.so from the case's own file, with PLUGIN defined.
plugin() { c -fPIC -shared -DPLUGIN -o "lib$1.so" "$SOURCE" "${@:2}"; }

program() { c -o app "$SOURCE" "$@"; }

rust() {
    "${rust_compiler[@]}" --edition 2024 -D warnings --extern wrap="$WRAP_RLIB" -L . -L "$PREFIX/lib" \
        -C link-arg=-fuse-ld="$LINKER" -C link-arg=-Wl,-rpath,"$PWD:$PREFIX/lib" "$@"
}

# A hang ends as a failure.
run() { timeout --signal=KILL 60 "${emulator[@]}" "$@"; }

# preload LIBRARIES COMMAND...: the list reaches only the command, and not `timeout` or the emulator.
preload() {
    if ((${#emulator[@]})); then run -E LD_PRELOAD="$1" "${@:2}"; else run env LD_PRELOAD="$1" "${@:2}"; fi
}

# Fails, and shows both, unless two texts are equal.
same() { diff <(echo "$1") <(echo "$2"); }

# each_case [preload LIBRARIES]: runs ./app once for each CASE in the file, or each function in its `cases!`.
each_case() {
    local name names
    names=$(grep -oP '^(CASE\(|    fn )\K\w+' "$SOURCE")
    for name in $names; do
        "${@:-run}" ./app "$name" || { echo "$name ended with status $?" >&2 && return 1; }
    done
}
