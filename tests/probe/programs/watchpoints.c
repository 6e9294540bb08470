/* Watchpoints see each kind of instruction, in every thread and process, by the processor and through sites.
 * compile on x86_64: cc -O2 -g -Wall -Wextra -Werror -pthread watchpoints.c -o watchpoints
 * compile on aarch64: cc -O2 -g -Wall -Wextra -Werror -pthread -fno-pie -no-pie watchpoints.c -o watchpoints
 * probe: watchpoint:./watchpoints:level:w { printf("%s %d -> %d\n", func, args.old, args.new); }
 * prints: raise_level 5 -> 6
 * prints: through 6 -> -7
 * prints: through -7 -> -7
 * prints: one_byte -7 -> -65287
 * probe: watchpoint:./watchpoints:level:w { @[func] = count(); }
 * prints: @[one_byte]: 1
 * prints: @[raise_level]: 1
 * prints: @[through]: 2
 * probe: w:./watchpoints:level:w /args.size == 1/ { printf("%d%s", args.address - (uint64)uaddr("level"), ustack(2)); }
 * prints: 1
 * prints: one_byte+…
 * prints: main+…
 * probe: w:./watchpoints:shared:w { @ = count(); }
 * prints: @: 10000
 * probe: w:./watchpoints:shared:w { @ = count(); @by[tid == pid] = count(); }
 * prints: @: 10000
 * prints: @by[true]: 2000
 * prints: @by[false]: 8000
 * probe: w:./watchpoints:shared:w { @ = count(); @last = max(args.new); }
 * prints: @: 10000
 * prints: @last: 8000
 * probe: w:./watchpoints:account:w /args.old.id != args.new.id/ { print((args.old.id, args.new.id, args.new.name)); }
 * prints: (0, 3, ada)
 * prints: (3, 0, )
 * probe: w:./watchpoints:block:w { @bytes = sum(args.size); }
 * prints: @bytes: 3000
 * probe: w:./watchpoints:visits:w, w:./watchpoints:optind:w /args.new > 1/ { print((probe, args.old, args.new)); }
 * prints: (watchpoint:./watchpoints:visits.0:w, 1, 2)
 * prints: (watchpoint:./watchpoints:optind:w, 1, 2)
 * probe: w:libc:optind:w /args.new > 1/ { print((args.old, args.new)); }
 * prints: (1, 2)
 * probe: watchpoint:0x10000008:8:w { @ = count(); }
 * prints: @: 2
 * probe: watchpoint::0x1000000a:3:w { print(args.new); }
 * prints: [0,0,0]
 * prints: [3,0,0]
 * probe: w:./watchpoints:through:x { @ = count(); }
 * prints: @: 3
 * probe: w:./watchpoints:own:w { }
 * refused: each thread has its own `own`
 * probe: w:./watchpoints:main:w { }
 * refused: `main` is a function
 * probe: w:./watchpoints:nothing:w { }
 * refused: has no variable `nothing`
 * probe: w:./watchpoints:block:w { print(args.old); }
 * refused: it has 3000 bytes, and only 256 are kept
 * probe: w:./watchpoints:level:wx { }
 * refused: the mode is w for writes
 * probe: w:0x1000:0:w { }
 * refused: a length of at least 1
 * probe: w:./watchpoints:level:w { @ = arg0; }
 * refused: a watchpoint has no `arg0`
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

int neighbour, level = 5;
long shared;
struct account { long id; char name[24]; } account;
char block[3000];
__thread int own;

APART void raise_level(void) { level++; }
APART void through(int *place, int value) { *place = value; }
APART void one_byte(char *bytes) { bytes[1] = 0; }
APART void copy(struct account *to, const struct account *from) { *to = *from; }

APART void fill_downwards(char *last, long count) {
#ifdef __aarch64__
    __asm__ volatile("1: strb %w2, [%0], -1; subs %1, %1, 1; b.ne 1b" : "+r"(last), "+r"(count) : "r"(1) : "cc", "memory");
#else
    __asm__ volatile("std; rep stosb; cld" : "+D"(last), "+c"(count) : "a"(1) : "memory");
#endif
}

APART int visit(void) {
    static int visits;
    return ++visits + own++;
}

static void *worker(void *unused) {
    for (int round = 0; round < 2000; round++) __atomic_fetch_add(&shared, 1, __ATOMIC_RELAXED);
    return unused;
}

int main(void) {
    raise_level();
    through(&level, -7), through(&neighbour, 1), through(&level, -7);
    one_byte((char *)&level);
    if (fork() == 0) _exit(worker(NULL) != NULL);
    wait(NULL);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    copy(&account, &(struct account){3, "ada"});
    void *(*volatile set)(void *, int, size_t) = memset;
    set(&account, 0, sizeof account);
    fill_downwards(block + sizeof block - 1, sizeof block);
    visit(), visit();
    optind = 2;
    volatile long *fixed = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fixed[0] = 1, fixed[1] = 2, fixed[1] = 0x30000, fixed[2] = 4;
    printf("%d\n", level);
}
