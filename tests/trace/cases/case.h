/* What every test program shares. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define CALLED __attribute__((noinline))
#else
#define CALLED __attribute__((noipa))
#endif

/* Work that the compiler keeps. After a call, it also keeps that from being a tail call. */
static volatile long sink __attribute__((unused));
#define WORK() (sink = sink + 1)

#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

#define ASSEMBLY(name, body) \
    __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n.cfi_startproc\n" body \
            "\n.cfi_endproc\n.size " #name ",.-" #name)

#define PAGE getpagesize()

/* `EITHER` takes what suits x86-64 and what suits aarch64. The others are registers in a handler's context. */
#ifdef __aarch64__
#define EITHER(x86_64, aarch64) aarch64
#define INSTRUCTION_IN(context) (((ucontext_t *)(context))->uc_mcontext.pc)
#define RESULT_IN(context) (((ucontext_t *)(context))->uc_mcontext.regs[0])
#else
#define EITHER(x86_64, aarch64) x86_64
#define INSTRUCTION_IN(context) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_RIP])
#define RESULT_IN(context) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_RAX])
#endif

/* Declares labels within `ASSEMBLY`. */
#define LABELS __attribute__((visibility("hidden"))) extern char
