/* A module that is so large that only a part of it is decoded. Each function has a way into it from far away. */
#include <stdio.h>
#include <stdlib.h>

#define FUNCTION(name, body) \
    __asm__(".text\n.p2align 4\n.globl " name "\n.type " name ", @function\n" name ": .cfi_startproc\n" body \
            "\n.cfi_endproc\n.size " name ", . - " name "\n")

#ifdef __aarch64__
#define LONG(name, count) FUNCTION(name, ".fill " count ", 4, 0x91000400\nret")
#define FILLER(name, count) LONG(name "_before", "100"); LONG(name, count); LONG(name "_after", "100")

FUNCTION("jumps", "mov w0, 20\nb .Ljumped");
FUNCTION("branches", "mov w0, 30\ncbnz w0, .Lbranched\nudf 0");
FUNCTION("points", "mov w0, 40\nadrp x1, .Lpointed\nadd x1, x1, :lo12:.Lpointed\nbr x1");
FUNCTION("switches", "mov w0, 60\nadrp x1, .Ltable\nadd x1, x1, :lo12:.Ltable\nldrsw x2, [x1]\nadd x2, x2, x1\nbr x2\n"
                     ".pushsection .rodata\n.p2align 2\n.Ltable: .long .Lswitched - .Ltable\n.popsection");
FUNCTION("reads", "ldr w0, .Lread\nret");
/* A conditional branch reaches 1 MiB. */
FILLER("filler_1", "250000");
FUNCTION("jumped_into", "mov w0, 0\n.Ljumped: add w0, w0, 1\nret");
FUNCTION("branched_into", "mov w0, 0\n.Lbranched: add w0, w0, 1\nret");
FUNCTION("pointed_into", "mov w0, 0\n.Lpointed: add w0, w0, 1\nret");
FUNCTION("switched_into", "mov w0, 0\n.Lswitched: add w0, w0, 1\nret");
FUNCTION("read_as_data", ".Lread: mov w0, 77\nret");
FUNCTION("hops", "mov w0, 50\nb .Lhopped");
FUNCTION("hopped_into", "mov w0, 0\n.Lhopped: add w0, w0, 1\nret");
FILLER("filler_2", "350000");
FUNCTION("tiny", "ret");
FUNCTION("own_call", "mov x8, 172\nsvc 0\nret");
#else
#define LONG(name, count) FUNCTION(name, ".fill " count ", 3, 0xc0ff48\nret")
#define FILLER(name) LONG(name "_before", "100"); LONG(name, "400000"); LONG(name "_after", "100")
#define ROOM "nopl 1(%rax, %rax, 1)\n"
#ifdef __PIE__
#define ADDRESS_OF(label) "lea " label "(%rip), %rcx\n"
#else
#define ADDRESS_OF(label) "mov $" label ", %ecx\n"
#endif

FUNCTION("jumps", "mov $20, %eax\njmp .Ljumped");
FUNCTION("branches", "mov $30, %eax\ntest %eax, %eax\njnz .Lbranched\nud2");
FUNCTION("points", "mov $40, %eax\n" ADDRESS_OF(".Lpointed") "jmp *%rcx");
FUNCTION("switches", "mov $60, %eax\nlea .Ltable(%rip), %rcx\nmovslq (%rcx), %rdx\nadd %rcx, %rdx\njmp *%rdx\n"
                     ".pushsection .rodata\n.p2align 2\n.Ltable: .long .Lswitched - .Ltable\n.popsection");
FUNCTION("reads", "movzbl read_as_data+1(%rip), %eax\nret");
FILLER("filler_1");
FUNCTION("jumped_into", "xor %eax, %eax\n.Ljumped: inc %eax\n" ROOM "ret");
FUNCTION("branched_into", "xor %eax, %eax\n.Lbranched: inc %eax\n" ROOM "ret");
FUNCTION("pointed_into", "xor %eax, %eax\n.Lpointed: inc %eax\n" ROOM "ret");
FUNCTION("switched_into", "xor %eax, %eax\n.Lswitched: inc %eax\n" ROOM "ret");
FUNCTION("read_as_data", "mov $77, %eax\n" ROOM "ret");
FUNCTION("hops", "mov $50, %eax\njmp .Lhopped");
FUNCTION("hopped_into", "xor %eax, %eax\n.Lhopped: inc %eax\n" ROOM "ret");
FILLER("filler_2");
/* These have no room for any jump, so their callers must be redirected. */
__asm__(".type before, @function\nbefore: ret\n.size before, 1\n.globl tiny\n.type tiny, @function\ntiny: ret\n.size tiny, 1\n"
        ".type after, @function\nafter: ret\n.size after, 1\n");
FUNCTION("own_call", "mov $39, %eax\nsyscall\n" ROOM "ret");
#endif

int jumps(void), branches(void), points(void), reads(void), hops(void), own_call(void);
int jumped_into(void), branched_into(void), pointed_into(void), hopped_into(void), read_as_data(void);
int switches(void), switched_into(void);
void tiny(void);

static volatile int seen;
__attribute__((cold, noinline)) static void complain(void) { seen++; }

__attribute__((noinline)) int choose(int kind) {
    switch (kind) {
    case 0: return seen + 3;
    case 1: seen = 4; return 9;
    case 2: complain(); complain(); return seen;
    case 3: seen += 2; return 8;
    case 4: return seen * 7;
    case 5: seen ^= 1; return -1;
    }
    return 0;
}

__attribute__((noinline)) int forward(int kind) { return choose(kind + 1); }

int main(void) {
    for (int i = 0; i < 6; i++) {
        tiny();
        printf("%d %d %d %d %d ", jumps(), branches(), points(), hops(), reads());
        printf("%d %d %d %d %d ", jumped_into(), branched_into(), pointed_into(), hopped_into(), read_as_data());
        printf("%d %d %d %d\n", switches(), switched_into(), forward(i), own_call() > 0);
    }
}
