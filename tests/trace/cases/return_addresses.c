/* No return address changes, even where a call had to move because it follows a one-byte prologue.
 * build: gcc -O2
 * calls: direct=1 indirect=1 where=2
 * edges: direct>where=1 indirect>where=1
 */
#include "case.h"

CALLED void *where(void) { return __builtin_return_address(0); }
void *direct(void), *indirect(void *(*)(void));
LABELS after_direct[], after_indirect[];
ASSEMBLY(direct, EITHER("push %rax\n call where\n after_direct: pop %rcx\n ret\n .p2align 4",
                        "str x30, [sp, -16]!\n bl where\n after_direct: ldr x30, [sp], 16\n ret"));
ASSEMBLY(indirect, EITHER("push %rax\n call *%rdi\n after_indirect: pop %rcx\n ret\n .p2align 4",
                          "str x30, [sp, -16]!\n blr x0\n after_indirect: ldr x30, [sp], 16\n ret"));

int main(void) { CHECK(direct() == after_direct && indirect(where) == after_indirect); }
