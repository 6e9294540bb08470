/* Anonymous mappings that are cut, moved and replaced. The allocator's own do not count.
 * build: $CC mappings.c -o mappings
 * run: ./mappings
 * mapped_bytes: cut=50331648 grown=8388608 replaced=8192 direct=4096 large_block=0 all=58732544
 */
#include "case.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MIB = 1 << 20, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

FRAME void cut(void) {
    char *start = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    CHECK(munmap(start + 16 * MIB, 16 * MIB) == 0 && munmap(start + 1, MIB) != 0);
}

FRAME void grown(void) {
    void *moved = mremap(mmap(NULL, MIB, PROT_READ, ANONYMOUS, -1, 0), MIB, 8 * MIB, MREMAP_MAYMOVE);
    CHECK(mremap(moved, 8 * MIB, 1UL << 60, 0) == MAP_FAILED);
}

FRAME void replaced(const char *file) {
    char *start = mmap(NULL, 3 * 4096, PROT_READ, ANONYMOUS, -1, 0);
    CHECK(mmap(start + 4096, 4096, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(file, O_RDONLY), 0) != MAP_FAILED);
}

FRAME void direct(void) { CHECK(syscall(SYS_mmap, NULL, 4096UL, PROT_READ, ANONYMOUS, -1, 0UL) != -1); }

FRAME void large_block(void) { sink = realloc(malloc(10 * MIB), 20 * MIB); }

int main(void) {
    cut();
    grown();
    replaced("/proc/self/exe");
    direct();
    large_block();
    return 0;
}
