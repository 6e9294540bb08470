/* The maps and helpers of informer's native routines. Build with `cc -g -c routine.c`.
 *
 *     struct {
 *         __uint(type, BPF_MAP_TYPE_HASH);
 *         __uint(max_entries, 1024);
 *         __type(key, unsigned long);
 *         __type(value, unsigned long);
 *     } calls_by_size SEC(".maps");
 *
 *     unsigned long calls;
 *
 *     SEC("uprobe/libc:malloc") int count(struct pt_regs *regs) {
 *         __sync_fetch_and_add(&calls, 1);
 *         informer_add(&calls_by_size, &PT_REGS_PARM1(regs), 1);
 *         return 0;
 *     }
 *
 * The names are libbpf's, so one source can serve both kinds of object. Maps and global variables are printed at the
 * end. All threads share them, so change a counter atomically. A routine may read the program's memory through plain
 * pointers: a bad address gives zeros. It may also call memcpy, memmove, memset, memcmp, strcmp, strncmp, strlen and
 * strnlen, as long as a constant bounds their work.
 */
#ifndef INFORMER_H
#define INFORMER_H

#ifdef __cplusplus
extern "C" {
#endif

typedef __signed__ char __s8;
typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16;
typedef int __s32;
typedef unsigned int __u32;
typedef long long __s64;
typedef unsigned long long __u64;

/* Names a routine's probe: uprobe/FILE:FUNCTION[+OFFSET], uretprobe/FILE:FUNCTION, usdt/FILE:PROVIDER:NAME,
 * watchpoint/FILE:VARIABLE:MODE, tracepoint/syscalls/sys_enter_NAME or tracepoint/syscalls/sys_exit_NAME. */
#define SEC(name) __attribute__((section(name), used))

/* Hides what the compiler knows of a variable, so that it keeps a test that the verifier needs. */
#define barrier_var(variable) __asm__ volatile("" : "+r"(variable))

/* The registers go here. */

/* What the routine of a tracepoint gets in place of the registers. */
struct trace_event_raw_sys_enter { __u64 unused; long id; unsigned long args[6]; };
struct trace_event_raw_sys_exit { __u64 unused; long id; long ret; };

/* The fields of a map's definition. A per-CPU map is kept for each thread, and printed as the sum. */
#define __uint(name, number) int (*name)[number]
#define __type(name, type) __typeof__(type) *name

#ifndef __LINUX_BPF_H__
enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
    BPF_MAP_TYPE_PERCPU_HASH = 5,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_LRU_PERCPU_HASH = 10,
    BPF_MAP_TYPE_RINGBUF = 27
};
enum { BPF_ANY, BPF_NOEXIST, BPF_EXIST };
enum { BPF_F_USER_STACK = 256 };
#define BPF_F_CURRENT_CPU 0xffffffffUL
#endif

/* A lookup gives a null pointer if the key is absent. The others give 0, or a negative errno. */
void *bpf_map_lookup_elem(void *map, const void *key);
long bpf_map_update_elem(void *map, const void *key, const void *value, __u64 flags);
long bpf_map_delete_elem(void *map, const void *key);

/* These call `long callback(void *map, KEY *key, VALUE *value, void *data)` and `long callback(__u32 index, void *data)`
 * until it returns 1. */
long bpf_for_each_map_elem(void *map, void *callback, void *data, __u64 flags);
long bpf_loop(__u64 count, void *callback, void *data, __u64 flags);

/* Reads that tell of their failure, with a negative errno. That of a string gives its length with the final zero. */
long bpf_probe_read_user(void *to, __u64 size, const void *from);
long bpf_probe_read_user_str(void *to, __u64 size, const void *from);
long bpf_strncmp(const char *text, __u64 size, const char *constant);

/* A record is printed as it arrives, as the one struct that has its size. */
long bpf_ringbuf_output(void *ring, const void *record, __u64 size, __u64 flags);
void *bpf_ringbuf_reserve(void *ring, __u64 size, __u64 flags);
void bpf_ringbuf_submit(void *record, __u64 flags);
void bpf_ringbuf_discard(void *record, __u64 flags);
long bpf_perf_event_output(void *context, void *array, __u64 flags, const void *record, __u64 size);
long bpf_trace_vprintk(const char *format, __u64 format_size, const void *words, __u64 size);

__u64 bpf_ktime_get_ns(void);
__u32 bpf_get_prandom_u32(void);
__u32 bpf_get_smp_processor_id(void);
/* The process is in the upper half, and the thread in the lower. For the other, the group is in the upper half. */
__u64 bpf_get_current_pid_tgid(void);
__u64 bpf_get_current_uid_gid(void);
long bpf_get_current_comm(void *to, __u64 size);
/* Fills an array with the addresses of the stack's frames, and gives their size in bytes. */
long bpf_get_stack(void *context, void *to, __u64 size, __u64 flags);
__u64 bpf_get_func_ip(void *context);
__u64 bpf_get_attach_cookie(void *context);

/* For a watchpoint: the watched bytes, which hold the new value, and a copy of up to 256 of the old ones. */
const void *informer_watched(void);
long informer_old_value(void *to, __u64 size);

/* Prints a line, with up to 12 numbers, pointers or strings. */
#define bpf_printk(...) INFORMER_PRINT(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
#define INFORMER_PRINT(format, a, b, c, d, e, f, g, h, i, j, k, l, ...)                                               \
    __extension__({                                                                                                   \
        __u64 informer_words[] = {(__u64)(a), (__u64)(b), (__u64)(c), (__u64)(d), (__u64)(e), (__u64)(f),             \
                                  (__u64)(g), (__u64)(h), (__u64)(i), (__u64)(j), (__u64)(k), (__u64)(l)};            \
        bpf_trace_vprintk(format, sizeof(format), informer_words, sizeof informer_words);                             \
    })

/* Adds to a key's value, which has 8 bytes and starts at zero. No update is lost to another thread. */
static __inline__ __attribute__((always_inline, unused)) void informer_add(void *map, const void *key, __u64 amount) {
    __u64 zero = 0, *value = (__u64 *)bpf_map_lookup_elem(map, key);
    if (!value && bpf_map_update_elem(map, key, &zero, BPF_NOEXIST) != -7)
        value = (__u64 *)bpf_map_lookup_elem(map, key);
    if (value)
        __sync_fetch_and_add(value, amount);
}

/* Where the arguments of each USDT probe are. informer fills this in. */
extern char __bpf_usdt_specs[];
enum { __USDT_CONSTANT, __USDT_REGISTER, __USDT_MEMORY };
struct __usdt_site {
    struct { long value; int kind; __u16 offset; __u8 is_signed, unused_bits; } arguments[12];
    __u64 cookie, count;
};

/* Gives 0, or a negative errno if the probe has no such argument. */
static __inline__ __attribute__((always_inline, unused)) int bpf_usdt_arg(struct pt_regs *regs, __u64 index, long *result) {
    __u32 cookie = (__u32)bpf_get_attach_cookie(regs);
    struct __usdt_site *site = (struct __usdt_site *)bpf_map_lookup_elem(__bpf_usdt_specs, &cookie);
    *result = 0;
    if (!site || index >= 12 || index >= site->count)
        return -2;
    unsigned long value = (unsigned long)site->arguments[index].value, offset = site->arguments[index].offset;
    unsigned long unused = site->arguments[index].unused_bits & 56;
    if (site->arguments[index].kind != __USDT_CONSTANT && offset <= sizeof *regs - 8)
        value += *(unsigned long *)((char *)regs + offset);
    if (site->arguments[index].kind == __USDT_MEMORY && bpf_probe_read_user(&value, 8 - unused / 8, (void *)value))
        return -14;
    *result = site->arguments[index].is_signed ? (long)(value << unused) >> unused : (long)(value << unused >> unused);
    return 0;
}

#ifdef __cplusplus
}
#endif
#endif
