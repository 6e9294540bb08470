/* What a routine may read and write. An error shows the line of C.
 * accepts: LAST_ELEMENT
 * accepts: SIGNED_INDEX
 * accepts: SAME_TEST_TWICE
 * accepts: EITHER_POINTER
 * accepts: MEASURED_STRING
 * rejects: PAST_THE_ROW if (index <= 16) row[index] = 1;
 * rejects: BEFORE_THE_ROW a value of `table`, which has 128 bytes
 * rejects: UNCHECKED_LOOKUP may be null
 * rejects: WRITES_TARGET writes through a pointer that is not the routine's own
 * rejects: READS_TARGET bpf_probe_read_user
 * rejects: WRITES_REGISTER the context, which is read-only
 * rejects: WRITES_CONSTANT read-only
 * rejects: UNSET_KEY uninitialised
 * rejects: OVERFILLS_STACK the stack frame
 * rejects: KEEPS_RECORD still reserved
 * rejects: USES_SUBMITTED not the routine's own
 * rejects: WRITE_HELPER `bpf_probe_write_user` would change the target
 * rejects: UNKNOWN_HELPER helper 9999 is unknown
 */
#include "routine.h"

MAP(table, ARRAY, 1, __u32, __u64[16]);
const volatile int limit = 3;

SEC("uprobe/./absent:step")
int routine(struct pt_regs *regs) {
    __u32 key = PT_REGS_PARM2(regs);
    volatile __u64 *row = bpf_map_lookup_elem(&table, &key);
#ifdef UNCHECKED_LOOKUP
    row[0] += 1;
#endif
    if (!row) return 0;
    __u64 index = PT_REGS_PARM1(regs);
#if LAST_ELEMENT
    if (index < 16) row[index] = 1;
#elif SIGNED_INDEX
    int small = index;
    if (small >= 0 && small < 16) row[small] = 1;
#elif SAME_TEST_TWICE
    volatile __u64 kept;
    volatile int is_small = 0;
    if (index < 16) kept = index, is_small = 1;
    if (is_small) row[kept] = 1;
#elif EITHER_POINTER
    volatile __u64 own = 0;
    *(index ? row : &own) += 1;
#elif MEASURED_STRING
    char text[64];
    long length = bpf_probe_read_user_str(text, sizeof text, (void *)index);
    if (length > 0) bpf_ringbuf_output(&events, text, length, 0);
#elif PAST_THE_ROW
    if (index <= 16) row[index] = 1;
#elif BEFORE_THE_ROW
    if ((long)index < 16) row[index] = 1;
#elif WRITES_TARGET
    *(volatile __u64 *)index = 0;
#elif READS_TARGET
    row[0] = *(__u64 *)index;
#elif WRITES_REGISTER
    *(__u64 *)regs = 0;
#elif WRITES_CONSTANT
    *(volatile int *)&limit = 4;
#elif UNSET_KEY
    __u32 other;
    bpf_map_delete_elem(&table, &other);
#elif OVERFILLS_STACK
    char bytes[16];
    bpf_probe_read_user(bytes, index & 31, 0);
#elif KEEPS_RECORD
    void *record = bpf_ringbuf_reserve(&events, 8, 0);
    if (record && index) bpf_ringbuf_submit(record, 0);
#elif USES_SUBMITTED
    __u64 *record = bpf_ringbuf_reserve(&events, 8, 0);
    if (record) bpf_ringbuf_submit(record, 0), *record = 1;
#elif WRITE_HELPER
    bpf_probe_write_user((void *)index, &key, 4);
#elif UNKNOWN_HELPER
    ((long (*)(void))9999)();
#endif
    return index == 0;
}
