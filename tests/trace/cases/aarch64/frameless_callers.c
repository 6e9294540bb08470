/* A function that keeps its return address in a register has the same stack pointer as its callees, and as theirs.
 * build: gcc -O2
 * calls: outer=5 middle=10 leaf=25 last=5
 * edges: main>outer=5 outer>middle=10 middle>leaf=20 outer>last=5 main>leaf=5
 * hooks: no
 */
#include "case.h"

void outer(void), leaf(void);
ASSEMBLY(leaf, "nop\n ret");
ASSEMBLY(last, "nop\n ret");
ASSEMBLY(middle, "mov x10, x30\n bl leaf\n bl leaf\n mov x30, x10\n ret");
ASSEMBLY(outer, "mov x9, x30\n bl middle\n bl middle\n mov x30, x9\n b last");

int main(void) {
    for (int round = 0; round < 5; round++) outer(), leaf();
}
