/* Assembly that a scan of direct branches misreads: a jump into the prologue through a register, literal pools that
 * look like returns, instructions that depend on their place, and a function that falls into the next.
 * build: gcc -O2
 * build: gcc -O2 -no-pie
 * build: gcc -O2 -Wl,--discard-all
 * calls: count_down=1 pick=2 literal=1 vector_literal=1 own_address=1 is_odd=2 first=1 second=2
 * edges: first>second=1 main>second=1
 * hooks: no
 */
#include "case.h"

long count_down(long), pick(long), literal(void), is_odd(long), first(long), second(long);
double vector_literal(void);
void *own_address(void);
ASSEMBLY(count_down, "mov x1, 0\n 1: add x1, x1, 1\n subs x0, x0, 1\n b.eq 2f\n adr x2, 1b\n br x2\n 2: mov x0, x1\n ret");
ASSEMBLY(pick, "adr x1, 1f\n ldr w0, [x1, x0, lsl 2]\n ret\n 1: .word 0xd65f03c0, 0xd503201f");
ASSEMBLY(literal, "ldr x0, =0xd65f03c0d65f03c0\n ret\n .ltorg");
ASSEMBLY(vector_literal, "ldr d0, 1f\n ret\n 1: .double 2.5");
ASSEMBLY(own_address, "adr x0, own_address\n ret");
ASSEMBLY(is_odd, "tbnz x0, 0, 1f\n mov x0, 0\n ret\n 1: mov x0, 1\n ret");
ASSEMBLY(first, "add x0, x0, 1000");
ASSEMBLY(second, "add x0, x0, 1000\n ret");

int main(void) {
    CHECK(count_down(7) == 7 && pick(0) == 0xd65f03c0 && pick(1) == 0xd503201f);
    CHECK(literal() == (long)0xd65f03c0d65f03c0 && vector_literal() == 2.5 && own_address() == own_address);
    CHECK(is_odd(3) && !is_odd(4) && first(1) == 2001 && second(1) == 1001);
}
