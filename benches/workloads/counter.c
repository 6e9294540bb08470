/* A routine that counts the calls of `step` in calls.c. It builds as eBPF and as a native object. */
#include "informer.h"

unsigned long n;

SEC("uprobe/./calls:step") int count(struct pt_regs *registers) {
    __sync_fetch_and_add(&n, 1);
    return 0;
}
