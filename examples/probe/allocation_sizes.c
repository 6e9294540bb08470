// What sizes does a program ask malloc for? A routine in C, as libbpf would load it.
//   clang -O2 -g -target bpf -D__TARGET_ARCH_x86 -idirafter /usr/include/$(cc -dumpmachine) -c allocation_sizes.c
//   informer probe allocation_sizes.o -- ls
// On aarch64, define __TARGET_ARCH_arm64 instead.
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u64);
} calls_by_size SEC(".maps");

__u64 bytes;

SEC("uprobe/libc:malloc")
int count_call(struct pt_regs *registers) {
    __u64 size = PT_REGS_PARM1(registers), zero = 0;
    __sync_fetch_and_add(&bytes, size);
    bpf_map_update_elem(&calls_by_size, &size, &zero, BPF_NOEXIST);
    __u64 *calls = bpf_map_lookup_elem(&calls_by_size, &size);
    if (calls) __sync_fetch_and_add(calls, 1);
    return 0;
}
