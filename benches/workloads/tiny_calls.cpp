// Most calls are of a function that does next to nothing, and most time is in one that makes none.
// With -DINLINE the first is inlined, at the same speed. The argument scales the work, in percent.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define FUNCTION __attribute__((noipa))
#ifdef INLINE
#define HELPER inline
#else
#define HELPER FUNCTION
#endif

HELPER static unsigned long tiny(unsigned long state) { return state * state % 1000003 + 1; }

FUNCTION static unsigned long calls(long count) {
    unsigned long state = 2;
    while (count--) state = tiny(state);
    return state;
}

FUNCTION static double heavy(long count) {
    double sum = 0;
    for (long step = 1; step < count; step++) sum += std::sqrt(double(step)) / step;
    return sum;
}

FUNCTION static unsigned sorts(long count) {
    std::vector<unsigned> numbers(count);
    unsigned state = 1;
    for (auto &number : numbers) number = state = state * 1664525 + 1013904223;
    std::sort(numbers.begin(), numbers.end());
    return numbers[5];
}

int main(int count, char **words) {
    const long percent = count > 1 ? std::atol(words[1]) : 100;
    std::printf("%lu %f %u\n", calls(100000 * percent), heavy(600000 * percent), sorts(15000 * percent));
}
