/* Exceptions and pthread_exit run destructors in the frames that own them.
 * build: g++ -O2 -pthread
 * build: clang++ -O2 -pthread
 * calls: relay=4 middle=4 thrower=4 cleaned=10 worker=1 leave=1
 * edges: main>relay=4 relay>middle=4 middle>thrower=4 thrower>cleaned=4 middle>cleaned=4 leave>cleaned=1 worker>cleaned=1
 * hooks: no
 */
#include "case.h"
#include <stdexcept>

CALLED void cleaned() { WORK(); }
struct Guard {
    __attribute__((always_inline)) ~Guard() { cleaned(); }
};

CALLED void thrower() {
    Guard guard;
    throw std::runtime_error("no");
}
CALLED void middle() {
    Guard guard;
    thrower();
}
CALLED void relay() try { middle(); } catch (...) { throw; }

CALLED void leave() {
    Guard guard;
    pthread_exit(nullptr);
}
CALLED void *worker(void *) {
    Guard guard;
    return leave(), nullptr;
}

int main() {
    int caught = 0;
    for (int round = 0; round < 4; round++) try { relay(); } catch (const std::exception &) { caught++; }
    pthread_t thread;
    pthread_create(&thread, nullptr, worker, nullptr);
    pthread_join(thread, nullptr);
    CHECK(caught == 4 && sink == 10);
}
