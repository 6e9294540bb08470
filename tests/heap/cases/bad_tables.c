/* Functions whose unwind tables are missing, or lead to memory that is not there.
 * build: $CC bad_tables.c -o bad_tables
 * run: ./bad_tables
 * allocations: allocate=5 missing=1 too_far=1 wild_pointer=2 main=1
 * cut_short_allocations: all=4
 */
#include "case.h"

#include <sys/mman.h>

FRAME void allocate(void) { sink = malloc(8); }

#ifdef __aarch64__
#define ENTER "stp x29, x30, [sp, #-16]!; mov x29, x0;"
#define LEAVE "bl allocate; ldp x29, x30, [sp], #16; ret;"
#define SAVED "; .cfi_offset x30, -8"
#define FRAME_POINTER "x29"
#else
#define ENTER "push %rbp; mov %rdi, %rbp;"
#define LEAVE "call allocate; pop %rbp; ret;"
#define SAVED ""
#define FRAME_POINTER "rbp"
#endif

#define FUNCTION(name, start, rule, end)                                                                               \
    __asm__(".text; .type " name ", @function; " name ":" start ";" ENTER rule ";" LEAVE end "; .size " name ", . - " name)

FUNCTION("missing", "", "", "");
FUNCTION("too_far", ".cfi_startproc", ".cfi_def_cfa_offset 8000000" SAVED, ".cfi_endproc");
FUNCTION("wild_pointer", ".cfi_startproc", ".cfi_def_cfa " FRAME_POINTER ", 16" SAVED, ".cfi_endproc");
void missing(void), too_far(void), wild_pointer(void *);

int main(void) {
    missing();
    too_far();
    wild_pointer((void *)0x7ffffffff000);
    wild_pointer(mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    allocate();
    return 0;
}
