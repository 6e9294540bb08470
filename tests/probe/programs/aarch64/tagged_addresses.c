/* A tag is no way into private data, and does not hide an address from a watchpoint.
 * compile: cc -O1 -no-pie -Wall -Wextra -Werror tagged_addresses.c -o tagged_addresses
 * policy: private = ["secret"]
 * probe: profile:hz:200 { @most = max(*(uint64 *)(*(uint64 *)0x10000008)); }
 * prints: @most: 0
 * warns: the target's memory cannot be read there
 * probe: watchpoint:0x5a00000010000008:8:w { @ = count(); }
 * prints: @: 1
 */
#include <sys/mman.h>
#include <time.h>

long secret = 77;

int main(void) {
    volatile long *fixed = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fixed[1] = (long)&secret | 90l << 56;
    for (clock_t start = clock(); clock() < start + CLOCKS_PER_SEC / 4;)
        for (volatile int turn = 0; turn < 100000; turn++) {}
}
