/* A handler leaves for another stack, while the code that it interrupted stands inside the bytes of a site. A line of
 * input lets it return. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

long spin_until(volatile char *flag);
void run_on(char *stack, void (*function)(void));
#ifdef __aarch64__
__asm__(".text\n.globl spin_until, run_on\n"
        ".type spin_until, @function\nspin_until: nop\n1: ldrb w1, [x0]\ncbz w1, 1b\nmov x0, #7\nret\n"
        ".size spin_until, . - spin_until\n.p2align 4\n"
        ".type run_on, @function\nrun_on: stp x19, x30, [sp, #-16]!\nmov x19, sp\nmov sp, x0\nblr x1\n"
        "mov sp, x19\nldp x19, x30, [sp], #16\nret\n.size run_on, . - run_on\n.p2align 4\n");
#else
__asm__(".text\n.globl spin_until, run_on\n"
        ".type spin_until, @function\nspin_until: nop\n1: cmpb $0, (%rdi)\nje 1b\nmov $7, %eax\nret\n"
        ".size spin_until, . - spin_until\n.p2align 4\n"
        ".type run_on, @function\nrun_on: push %rbx\nmov %rsp, %rbx\nmov %rdi, %rsp\ncall *%rsi\n"
        "mov %rbx, %rsp\npop %rbx\nret\n.size run_on, . - run_on\n.p2align 4\n");
#endif
static volatile char is_released;

static void await_line(void) {
    char line[32];
    is_released = write(1, "ok\n", 3) == 3 && read(0, line, sizeof line) > 0;
}

static void on_alarm(int number) { run_on((char *)malloc(1 << 16) + (1 << 16), await_line); }

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGALRM, on_alarm);
    ualarm(200000, 0);
    if (spin_until(&is_released) == 7) await_line();
}
