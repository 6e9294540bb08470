/* A routine that counts the calls of `step` in calls.c. It builds as eBPF and as a native object. */
unsigned long n;

__attribute__((section("uprobe/./calls:step"))) int count(void *registers) {
    __sync_fetch_and_add(&n, 1);
    return 0;
}
