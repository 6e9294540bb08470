/* What must be shown to end.
 * accepts: MASKED_COUNT
 * accepts: CLAMPED_COUNT
 * accepts: NESTED
 * accepts: SHIFTING
 * accepts: WALKING_POINTER
 * accepts: BRANCHING_BODY
 * accepts: CALLBACK
 * rejects: ENDLESS nothing bounds this loop
 * rejects: TARGET_COUNT nothing bounds this loop
 * rejects: STEPS_PAST_ITS_END loop
 * rejects: CALLBACK_COUNT nothing bounds this loop
 * rejects: RECURSION this call recurses: ping → pong → ping
 * rejects: TAIL_CALL recurse
 */
#include "routine.h"

#define REPEAT(header) _Pragma("nounroll") for header

MAP(table, ARRAY, 1, __u32, __u64[16]);
volatile __u64 sink;
#if TAIL_CALL
MAP(others, PROG_ARRAY, 1, __u32, __u32);
#endif

static long add(__u32 index, __u64 *total) { return (*total += index) == 0; }
static __noinline int pong(int n);
static __noinline int ping(int n) { return n ? sink + pong(n - 1) * sink : 0; }
static __noinline int pong(int n) { return n ? sink - ping(n - 1) * sink : 1; }

SEC("uprobe/./absent:step")
int routine(struct pt_regs *regs) {
    __u32 zero = 0;
    volatile __u64 *row = bpf_map_lookup_elem(&table, &zero);
    __u64 n = PT_REGS_PARM1(regs);
    if (!row) return 0;
#if MASKED_COUNT
    REPEAT((__u64 i = 0; i < (n & 15); i++)) row[i] += 1;
#elif CLAMPED_COUNT
    REPEAT((int i = 0; i < (int)n && i < 16; i++)) row[i] += 1;
#elif NESTED
    REPEAT((int i = 0; i < 16; i++)) REPEAT((int j = i; j >= 0; j--)) row[j] += row[i];
#elif SHIFTING
    REPEAT((; n; n >>= 1)) sink++;
#elif WALKING_POINTER
    REPEAT((volatile __u64 *cell = row; cell < row + 16; cell++)) *cell = 0;
#elif BRANCHING_BODY
    REPEAT((int i = 0; i < 2000; i++)) if (row[i & 15] > n) n += sink; else if (sink) row[0] = n;
#elif CALLBACK
    bpf_loop(1 << 20, add, &n, 0);
#elif ENDLESS
    while (row[1] != n) row[0] += 1;
#elif TARGET_COUNT
    REPEAT((__u64 i = 0; i < n; i++)) sink++;
#elif STEPS_PAST_ITS_END
    REPEAT((__u64 i = 0; i != (n & 15); i += 2)) sink++;
#elif CALLBACK_COUNT
    bpf_loop(n, add, &n, 0);
#elif RECURSION
    sink = ping(n & 3);
#elif TAIL_CALL
    bpf_tail_call(regs, &others, 0);
#endif
    return n == 0;
}
