# The programs in examples/wrap.
# shellcheck shell=bash

examples=$ROOT/examples/wrap

c -o stacked "$examples/stacked.c" -lgotcha
same "$(run ./stacked)" '[quote] "HELLO"
[QUOTE] "HELLO"
[quote] "hello"
hello'

cat >opens.c <<'END'
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
int main(void) {
    umask(0);
    return open("made", O_CREAT | O_WRONLY, 0640) < 0 || !fopen("made", "r") || fopen("absent", "r") || errno != ENOENT;
}
END
c -fPIC -shared -o libopen_logger.so "$examples/open_logger.c" -lgotcha
for bits in 32 64; do
    c -D_FILE_OFFSET_BITS=$bits -o opens opens.c
    rm -f made
    same "$(preload "$PWD/libopen_logger.so" ./opens 2>&1 || echo failed)" 'open("made"): ok
fopen("made"): ok
fopen("absent"): No such file or directory'
    same "$(stat -c %a made)" 640
done

cat >threads.c <<'END'
#include <pthread.h>
#include <stdlib.h>
static void *allocate(void *size) {
    for (int round = 0; round < 500; round++) free(malloc((size_t)size));
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    for (size_t index = 0; index < 4; index++) pthread_create(&threads[index], NULL, allocate, (void *)(7001 + index));
    for (size_t index = 0; index < 4; index++) pthread_join(threads[index], NULL);
}
END
c -fno-builtin -pthread -o threads threads.c
rust --crate-type cdylib -O -o libmalloc_logger.so "$examples/malloc_logger.rs"
well_formed='^(malloc\([0-9]+\) = 0x[0-9a-f]+|free\(0x[0-9a-f]+\))$'

preload "$PWD/libmalloc_logger.so" ./threads 2>log
same "$(grep -cvE "$well_formed" log)" 0
same "$(grep -oP '^malloc\(\K700\d' log | sort | uniq -c | xargs)" '500 7001 500 7002 500 7003 500 7004'
# Each of those blocks is freed before its address is handed out again.
awk -F'[()]| = ' '/^malloc\(700/ { if (live[$4]++) exit 1; left++ } /^free/ && live[$2] { live[$2] = 0; left-- }
    END { if (left) exit 1 }' log

# The system's programs need its own glibc.
[[ -z $OLD_GLIBC ]] || exit 0
ls=$(command -v "${CROSS:+$CROSS/}ls")
same "$(preload "$PWD/libmalloc_logger.so" "$ls" -l "$examples" 2>log)" "$(run "$ls" -l "$examples")"
same "$(grep -cvE "$well_formed" log)" 0
grep -q '^malloc' log
grep -q '^free' log
