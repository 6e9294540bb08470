/* One file, as a program and as the routines for it, with libbpf's maps, globals, rings, calls and headers.
 * compile: cc -O2 -Wall -Wextra -Werror -pthread conventions.c -o conventions
 * compile: $OBJECT conventions.c
 * object: conventions.o
 * prints: @events: { .size = 3, .name = tea }
 * prints: tea costs 3%
 * prints: @events: { .size = 5, .name = coffee }
 * prints: coffee costs 5%
 * prints: @by_name[tea]: 3
 * prints: @by_name[coffee]: 5
 * prints: @each_thread[1]: 2
 * prints: @marked: -9
 * prints: @returned: 116
 * prints: @walked: 8
 * prints: @written: 5
 */
#ifdef __bpf__
#include "routine.h"
#include <stdbool.h>
#include <bpf/usdt.bpf.h>

struct event {
    int size;
    char name[12];
};
const volatile struct event shape;
const volatile int factor = 2;
MAP(by_name, HASH, 8, char[12], long);
MAP(each_thread, PERCPU_ARRAY, 4, __u32, __u64);
long returned = 100, written, marked, walked;

static __noinline long scaled(long value) { return value * factor; }
static long add(void *map, char *key, long *value, long *total) { return !(*total += *value); }

SEC("uprobe/./conventions:order")
int BPF_KPROBE(on_order, const char *name, long size) {
    struct event *event = bpf_ringbuf_reserve(&events, sizeof *event, 0);
    if (!event) return 0;
    event->size = size;
    bpf_probe_read_user_str(event->name, sizeof event->name, name);
    bpf_map_update_elem(&by_name, event->name, &size, BPF_ANY);
    bpf_ringbuf_submit(event, 0);
    __u32 one = 1;
    __u64 *orders = bpf_map_lookup_elem(&each_thread, &one);
    if (orders) ++*orders;
    bpf_printk("%s costs %ld%%", name, size);
    return 0;
}

SEC("uretprobe/./conventions:order")
int BPF_KRETPROBE(on_return, long result) { return __sync_fetch_and_add(&returned, scaled(result)), 0; }

SEC("usdt/./conventions:shop:close")
int BPF_USDT(on_close, long balance) {
    long total = 0;
    bpf_for_each_map_elem(&by_name, add, &total, 0);
    marked = balance, walked = total;
    return 0;
}

SEC("tracepoint/syscalls/sys_enter_write")
int on_write(struct { long header, number, fd, buffer, count; } *call) { return written += call->count, 0; }
#else
#include <pthread.h>
#include <sys/sdt.h>
#include <unistd.h>

__attribute__((noipa)) long order(const char *name, long size) { return name ? size : 0; }
static void *visit(void *name) { return (void *)order(name, 5); }

int main(int count, char **words) {
    pthread_t thread;
    order("tea", 3);
    pthread_create(&thread, NULL, visit, "coffee");
    pthread_join(thread, NULL);
    STAP_PROBE1(shop, close, count - 10);
    return write(1, "done\n", 5) != 5 || !words;
}
#endif
