/* Return probes on functions that throw, recurse, and end in others by tail jumps.
 * compile: c++ -O2 -Wall -Wextra -Werror returns.cpp -o returns
 * probe: uretprobe:./returns:maths::halve { @[func] = stats(retval); }
 * prints: @[maths::halve]: count 10, average 3, total 30
 * probe: uretprobe:./returns:forward { @ = stats(retval); }
 * prints: @: count 5, average 4, total 20
 * warns: 5 calls of functions that make tail calls were not seen to return
 * probe: uretprobe:./returns:parse, uretprobe:./returns:dispatch { @[func] = sum(retval); }
 * prints: @[dispatch]: 12
 * prints: @[parse]: 77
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
}

int main() {
    int caught = 0;
    for (auto function : {maths::halve, forward})
        for (long n = 0; n < 10; n++) try {
                function(n);
            } catch (long) { caught++; }
    std::printf("%d %ld %ld %d\n", caught, parse("77"), dispatch(triple, 4), is_even(100000));
}
