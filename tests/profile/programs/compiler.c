/* Generates two functions at one address, one after the other, and announces them as its argument says. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noipa)) static void work(void) {
    for (clock_t end = clock() + 100000; clock() < end;)
        for (int step = 0; step < 100000; step++) sink++;
}

#ifdef __aarch64__
/* stp x29, x30, [sp, #-48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #48; ret */
static const uint32_t CODE[] = {0xa9bd7bfd, 0x910003fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0};
#else
/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif

static void add_to_map(void *code, const char *name) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx %s\n", (long)code, sizeof CODE, name);
    fclose(map);
}

static void add_to_dump(void *code, const char *name) {
    static FILE *dump;
    if (!dump) {
        char path[64];
        sprintf(path, "jit-%d.dump", getpid());
        dump = fopen(path, "w+");
        fwrite((uint32_t[10]){0x4a695444, 1, 40, 62, 0, getpid()}, 40, 1, dump);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    }
    uint64_t size = 56 + strlen(name) + 1 + sizeof CODE;
    fwrite((uint64_t[7]){size << 32, 0, 0, (uint64_t)code, (uint64_t)code, sizeof CODE}, 56, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(CODE, sizeof CODE, 1, dump);
    fflush(dump);
}

int main(int count, char **words) {
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *names[] = {"first", "second \033[2J"}, *way = words[count - 1];
    memcpy(code, CODE, sizeof CODE);
    __builtin___clear_cache(code, (char *)code + sizeof CODE);
    for (int which = 0; which < 2; which++) {
        if (!strcmp(way, "map")) add_to_map(code, names[which]);
        if (!strcmp(way, "dump")) add_to_dump(code, names[which]);
        ((void (*)(void (*)(void)))code)(work);
    }
    if (!strcmp(way, "late")) add_to_map(code, names[1]);
    printf("%d\n", getpid());
}
