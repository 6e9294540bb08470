// In each of two processes, two threads call `descend` five deep, which sleeps 20 ms at the bottom, and `fail` throws.
#include <pthread.h>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace {
struct Private {};
}

extern "C" void descend(int depth) {
    if (depth == 1) usleep(20000);
    else descend(depth - 1);
}

extern "C" void fail(bool privately) {
    if (privately) throw Private();
    throw std::range_error("");
}

extern "C" void nap(int microseconds) {
    if (microseconds) usleep(microseconds);
}

extern "C" void work() {
    descend(5);
    try { fail(false); } catch (...) {}
}

extern "C" void drowse() { nap(300000); }

int main() {
    bool is_parent = fork();
    std::thread other(work);
    work();
    other.join();
    if (!is_parent) return 0;
    wait(nullptr);
    try {
        try { fail(true); } catch (...) { throw; }
    } catch (...) {}
    for (int i = 0; i < 9; i++) nap(0);
    drowse();
}
