/* Two builds of a program. With an argument, it goes on for a minute. */
#include <sys/sdt.h>
#include <unistd.h>

#ifdef SECOND
int version = 2;
struct request {
    char added[40];
    int size;
};
__attribute__((noipa)) void only_in_second_with_a_long_name(void) {}
#define ONLY_HERE only_in_second_with_a_long_name
#else
int version = 1;
struct request {
    int size;
};
__attribute__((noipa)) void only_in_first(void) {}
#define ONLY_HERE only_in_first
#endif

__attribute__((noipa)) long finish(long size) { return size + version; }
__attribute__((noipa)) long serve(struct request *request) { return finish(request->size); }

int main(int count, char **words) {
    struct request request = {.size = 10 * version};
    serve(&request);
    for (int round = 0; count > 1 && round < 6000; round++) {
        usleep(10000);
        serve(&request);
    }
    ONLY_HERE();
    DTRACE_PROBE1(app, done, version);
}
