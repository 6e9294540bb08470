/* Maps, globals, rings, callbacks, tables and reads through plain pointers. */
#include <string.h>

#include "informer.h"
#include "order.h"

struct event {
    int price;
    char name[12];
};
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} events SEC(".maps");
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 8);
    __type(key, char[12]);
    __type(value, long);
} by_name SEC(".maps");
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} own_ticks SEC(".maps");

static const char *const sizes[] = {"small", "medium", "large"};
long returned = 100, ticks, parts, previous, walked, looped, marked[2], written, first_letters, teas;
int by_count[10];

static __attribute__((noinline)) int size_of(int count) {
    switch (count) {
    case 0: return returned;
    case 1: return 0;
    case 2: previous += 0; return 1;
    case 3: return ticks & 1;
    case 4: return walked & 1;
    case 5: return looped & 1;
    default: return 2;
    }
}

SEC("uprobe/./orders:place") int enter(struct pt_regs *regs) {
    const struct order *order = (const struct order *)PT_REGS_PARM1(regs);
    unsigned count = PT_REGS_PARM2(regs);
    by_count[count % 10]++;
    first_letters += *(const char *)PT_REGS_PARM3(regs);
    if (!order)
        return 0;
    struct order copy = *order;
    struct event event = {copy.price, ""};
    memcpy(event.name, order->name, sizeof event.name);
    for (int i = 0; i < 4; i++) parts += copy.parts[i];
    previous += order->previous ? order->previous->price : 0;
    teas += strcmp(order->name, "tea") == 0;
    informer_add(&by_name, event.name, count);
    bpf_ringbuf_output(&events, &event, sizeof event, 0);
    bpf_printk("%s of %s at %d", sizes[(unsigned)size_of(count) % 3], order->name, order->price);
    return 0;
}

SEC("uretprobe/./orders:place") void leave(struct pt_regs *regs) { returned += PT_REGS_RC(regs); }

SEC("uprobe/./orders:tick") void count(void) {
    __u32 zero = 0;
    __u64 *own = (__u64 *)bpf_map_lookup_elem(&own_ticks, &zero);
    if (own)
        ++*own;
    __sync_fetch_and_add(&ticks, 1);
}

static long visit(void *map, char *key, long *value, long *sum) {
    *sum += *value;
    return 0;
}

static long step(__u32 index, long *sum) {
    *sum += index;
    return index == 9;
}

SEC("usdt/./orders:orders:closed") void closed(struct pt_regs *regs) {
    long sum = 0;
    bpf_for_each_map_elem(&by_name, (void *)visit, &sum, 0);
    walked = sum;
    bpf_loop(100000, (void *)step, &sum, 0);
    looped = sum;
    bpf_usdt_arg(regs, 0, &marked[0]);
    bpf_usdt_arg(regs, 1, &marked[1]);
}

SEC("tracepoint/syscalls/sys_enter_write") void wrote(struct trace_event_raw_sys_enter *call) { written += call->args[2]; }

SEC("?kprobe/do_exit") void optional(void) { returned = 0; }
