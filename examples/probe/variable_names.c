// Which environment variables does a program ask for, by their first letter? A native routine.
//   informer probe --header > informer.h && cc -O2 -g -c variable_names.c
//   informer probe variable_names.o -- ls
#include "informer.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 256);
    __type(key, char[2]);
    __type(value, unsigned long);
} by_letter SEC(".maps");

SEC("uprobe/libc:getenv")
void count(struct pt_regs *registers) {
    const char *name = (const char *)PT_REGS_PARM1(registers);
    char letter[2] = {name[0], 0};
    informer_add(&by_letter, letter, 1);
}
