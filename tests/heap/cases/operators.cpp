/* Each kind of operator new, one that throws, and a handler that frees a reserve.
 * build: c++ $FLAGS -std=c++17 operators.cpp -o operators && c++ $FLAGS -std=c++17 -static operators.cpp -o static
 * run: ./operators throws
 * run: ./static throws
 * run: env LD_PRELOAD=libjemalloc.so.2 ./operators throws
 * run: env LD_PRELOAD=libtcmalloc_minimal.so.4 ./operators throws
 * run: env LD_PRELOAD=libmimalloc.so.2 ./operators
 * allocations: leak=4 tidy=400
 * leaked_bytes: leak=1816 tidy=0 exhaust=0
 * unknown_frees: all=0
 * double_frees: all=0
 */
#include "case.h"

#include <new>

struct alignas(256) Wide {
    char bytes[256];
};
struct Node {
    char bytes[48];
};

static char *reserve;
static volatile size_t too_much = 1UL << 60;

template <typename T> static T *kept(T *block) {
    sink = block;
    return block;
}

FRAME void leak() {
    sink = new char[1000];
    sink = new (std::nothrow) Node;
    sink = new Wide;
    sink = new (std::nothrow) Wide[2];
}

FRAME void tidy() {
    for (int i = 0; i < 100; i++) {
        delete kept(new Node);
        delete[] kept(new Node[3]);
        delete kept(new Wide);
        delete[] kept(new (std::nothrow) Wide[2]);
    }
}

FRAME void exhaust() {
    reserve = new char[5000];
    std::set_new_handler([] {
        delete[] reserve;
        std::set_new_handler(nullptr);
    });
    try {
        sink = new char[too_much];
    } catch (const std::bad_alloc &) {
        CHECK(!kept(new (std::nothrow) char[too_much]));
    }
}

int main(int count, char **) {
    if (count > 1) exhaust();
    leak();
    tidy();
}
