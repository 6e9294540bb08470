/* A stack that is too deep, or that passes through code with no unwind rule, says that it is truncated.
 * compile: cc -O2 -fno-optimize-sibling-calls -Wall -Wextra -Werror -pthread cut_stacks.c -o cut_stacks
 * probe: uprobe:./cut_stacks:beyond { print(ustack); }
 * prints: beyond+0
 * prints: bare+…
 * prints: [truncated: the next frame cannot be unwound]
 * warns: 1 stacks are truncated at a frame that cannot be unwound
 * probe: uprobe:./cut_stacks:bottom { print(len(ustack)); }
 * prints: 127
 * warns: stdin:1:40-46: WARNING: ustack is truncated
 * probe: uprobe:./cut_stacks:bottom { print(ustack(1)); }
 * prints: bottom+0
 * probe: u:./cut_stacks:main, u:./cut_stacks:in_thread, u:./cut_stacks:constructor { @whole = sum(len(ustack) > 1); }
 * prints: @whole: 3
 * probe: tracepoint:syscalls:sys_enter_openat { @whole = min(len(ustack) > 1); }
 * prints: @whole: 1
 */
#include <pthread.h>

__attribute__((noipa)) void beyond(void) {}
__attribute__((noipa)) void bottom(void) {}
__attribute__((noipa, constructor)) void constructor(void) {}
__attribute__((noipa)) void *in_thread(void *nothing) { return nothing; }
__attribute__((noipa)) void descend(int depth) { depth ? descend(depth - 1) : bottom(); }

void bare(void);
#ifdef __aarch64__
__asm__(".text\n.p2align 4\n.type bare,@function\nbare: str x30, [sp, -16]!\n bl beyond\n ldr x30, [sp], 16\n ret\n.size bare, .-bare\n");
#else
__asm__(".text\n.p2align 4\n.type bare,@function\nbare: push %rax\n call beyond\n pop %rax\n ret\n.size bare, .-bare\n");
#endif

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
    descend(200);
    bare();
}
