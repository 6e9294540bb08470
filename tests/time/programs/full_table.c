/* Runs with no descriptor to spare, and says whether it still has all of its own once the file "go" is there. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LIMIT = 8 };

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT});
    while (dup(1) >= 0) {}
    puts("full");
    fflush(stdout);
    while (access("go", F_OK) != 0) usleep(1000);
    int open = 0;
    for (int descriptor = 0; descriptor < LIMIT; descriptor++) open += fcntl(descriptor, F_GETFD) >= 0;
    printf("%d\n", open);
}
