/* Return probes on functions that throw, recurse, and end in others by tail jumps.
 * compile: c++ -O2 -Wall -Wextra -Werror returns.cpp -o returns
 * probe: uretprobe:./returns:maths::halve { @[func] = stats(retval); }
 * prints: @[maths::halve]: { .count = 10, .average = 3, .total = 30 }
 * probe: uretprobe:./returns:cpp:maths::halve { @ = count(); }
 * prints: @: 10
 * probe: uretprobe:./returns:forward { @ = stats(retval); }
 * prints: @: { .count = 5, .average = 4, .total = 20 }
 * warns: 5 calls of functions that make tail calls were not seen to return
 * probe: uretprobe:./returns:parse, uretprobe:./returns:dispatch { @[func] = sum(retval); }
 * prints: @[dispatch]: 12
 * prints: @[parse]: 77
 * probe: uretprobe:./returns:increment, uretprobe:./returns:double_first { @[func] = stats(retval); }
 * prints: @[increment]: { .count = 1, .average = 6, .total = 6 }
 * prints: @[double_first]: { .count = 1, .average = 11, .total = 11 }
 * probe: uretprobe:./returns:is_* { @[func, (bool)(uint8)retval] = count(); }
 * prints: @[is_odd, true]: 50000
 * prints: @[is_even, true]: 50001
 */
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#define KEPT __attribute__((noipa))

namespace maths {
KEPT long halve(long n) {
    if (n % 2) throw n;
    return n / 2;
}
} // namespace maths

extern "C" {
KEPT long forward(long n) { return maths::halve(n + 4); }
KEPT long parse(const char *text) { return std::strtol(text, nullptr, 10); }
KEPT long triple(long n) { return 3 * n; }
KEPT long dispatch(long (*function)(long), long n) { return function(n); }
KEPT bool is_odd(long n);
KEPT bool is_even(long n) { return n == 0 ? true : is_odd(n - 1); }
KEPT bool is_odd(long n) { return n == 0 ? false : is_even(n - 1); }
long increment(long n), double_first(long n);
}

// The second jumps into the middle of the first.
#ifdef __aarch64__
__asm__(".text\n.p2align 4\n.type increment,@function\nincrement: .cfi_startproc\n  mov x1, x0\n"
        "1: add x0, x1, 1\n  ret\n.cfi_endproc\n.size increment,.-increment\n"
        ".p2align 4\n.type double_first,@function\n.globl increment, double_first\ndouble_first: .cfi_startproc\n"
        "  add x1, x0, x0\n  b 1b\n.cfi_endproc\n.size double_first,.-double_first\n");
#else
__asm__(".text\n.p2align 4\n.type increment,@function\nincrement: .cfi_startproc\n  movq %rdi,%rax\n  nopl 1(%rax)\n"
        "1: incq %rax\n  nopl 1(%rax)\n  ret\n.cfi_endproc\n.size increment,.-increment\n"
        ".p2align 4\n.type double_first,@function\n.globl increment, double_first\ndouble_first: .cfi_startproc\n"
        "  leaq (%rdi,%rdi),%rax\n  nopl 1(%rax)\n  jmp 1b\n.cfi_endproc\n.size double_first,.-double_first\n");
#endif

int main() {
    int caught = 0;
    for (auto function : {maths::halve, forward})
        for (long n = 0; n < 10; n++) try {
                function(n);
            } catch (long) { caught++; }
    std::printf("%d %ld %ld %d\n", caught, parse("77"), dispatch(triple, 4), is_even(100000));
    std::printf("%ld\n", increment(5) + double_first(5));
}
