# The installed files: what the library exports and needs, the headers, and the CMake and pkg-config packages.
# once: it checks the files that `informer` wrote
# tools: the guest has no CMake
# shellcheck shell=bash disable=SC2154

library=$PREFIX/lib/libgotcha.so
same "$(readlink "$library" "$library.2" | xargs)" 'libgotcha.so.2 libgotcha.so.2.4.2'
same "$(readelf --dynamic "$library" | grep -oP '(NEEDED|SONAME).*\[\K[^]]+' | xargs)" 'libc.so.6 libgotcha.so.2'
newest=$(readelf --version-info "$library" | grep -oP 'Name: GLIBC_\K\S+' | sort --version-sort | tail -n 1)
sort --version-sort --check <<<"$newest"$'\n'2.28
declared=$(grep -oP '^GOTCHA_EXPORT.*?\Kgotcha_\w+(?=\()' "$PREFIX/include/gotcha/gotcha.h")
same "$(readelf --wide --dyn-syms "$library" | awk '$5 ~ /GLOBAL|WEAK/ && $7 != "UND" { print $8 }' | sort)" \
    "$(sort <<<"__gmon_start__"$'\n'"$declared")"

cat >client.c <<'END'
#include <gotcha/gotcha.h>
#if GOTCHA_VERSION != 100008 || GOTCHA_VERSION != GOTCHA_GET_VERSION(1, 0, 8) || GOTCHA_VERSION_PATCH != 8
#error wrong version
#endif
static gotcha_wrappee_handle_t handle;
static GOTCHA_MAKE_FUNCTION_PTR(set, enum gotcha_error_t, const char *, int) = gotcha_set_priority;
GOTCHA_EXPORT int main(void) {
    struct gotcha_binding_t tagged = {"absent", &handle, &handle};
    gotcha_binding_t *table = &tagged;
    gotcha_error_t status = gotcha_wrap(table, 1, "client");
    return status != 1 || set("client", 1) != 0 || GOTCHA_INTERNAL != 2 || GOTCHA_INVALID_TOOL != 3;
}
END
for dialect in c:c89 c:c17 c++:c++98 c++:c++20; do
    strict=(-x "${dialect%:*}" -std="${dialect#*:}" -pedantic -Wall -Wextra -Wundef -Werror -I"$PREFIX/include")
    "${compiler[@]}" "${strict[@]}" client.c -o client -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" -lgotcha
    run ./client
    clang "${strict[@]}" -fsyntax-only client.c "$PREFIX"/include/gotcha/gotcha{,_types}.h
done

read -ra flags <<<"$(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs 'gotcha = 2.4.2')"
"${compiler[@]}" client.c -o client "${flags[@]}" -Wl,-rpath,"$PREFIX/lib"
run ./client

cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.19)
project(client C)
foreach(refused 1.0 2.5 3 2.0...2.3)
  find_package(gotcha ${refused} QUIET)
  if(gotcha_FOUND)
    message(FATAL_ERROR "the package serves a request for ${refused}")
  endif()
endforeach()
find_package(gotcha 2.1 REQUIRED)
find_package(gotcha 2.4.2 EXACT REQUIRED)
find_package(gotcha REQUIRED)
file(SIZE ${gotcha_INCLUDE_DIR}/gotcha/gotcha.h size)
file(SIZE ${gotcha_INCLUDE_DIRS}/gotcha/gotcha.h size)
file(SIZE ${gotcha_LIBRARY_PATH}/libgotcha.so size)
add_executable(client client.c)
target_link_libraries(client ${gotcha_LIBRARIES})
END
CC=${compiler[0]} cmake -S . -B build -DCMAKE_PREFIX_PATH="$PREFIX"
cmake --build build
run build/client

# Installing again replaces the files, and does not write into one that a program may have mapped.
"$INFORMER" gotcha install --prefix 'a b'
ln 'a b/lib/libgotcha.so.2.4.2' mapped
"$INFORMER" gotcha install --prefix 'a b'
test ! mapped -ef 'a b/lib/libgotcha.so.2.4.2'
same "$(find 'a b' ! -type d | wc -l)" 9

same "$("$INFORMER" gotcha install --prefix client.c 2>errors || echo $?)" 1
grep -q 'cannot write client.c/lib/.*Not a directory' errors
