/* Starts and ends a process in the way that the argument names. The last process to start burns BURNED_NS of CPU. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *way;
#ifndef BURNED_NS
#define BURNED_NS 50000000
#endif

static char *burner[] = {"./endings", "burn", NULL};
static char *volatile ballast;

static int is(const char *name) { return strcmp(way, name) == 0; }

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int burn(void *unused) {
    for (double end = cpu_seconds() + BURNED_NS / 1e9; cpu_seconds() < end;) {}
    return unused != NULL;
}

static void *in_thread(void *unused) {
    if (is("exec_in_thread")) execv(burner[0], burner);
    if (is("fork_in_thread") && fork() != 0) wait(NULL);
    else exit(burn(NULL));
    return unused;
}

static void child(void) {
    pthread_t thread;
    if (is("static")) execv("./static", burner);
    if (is("no_environment")) execve(burner[0], burner, (char *[]){NULL});
    if (is("large_parent")) execv(burner[0], burner);
    if (is("exec_in_thread") || is("leader_first")) {
        pthread_create(&thread, NULL, in_thread, NULL);
        if (is("leader_first")) pthread_exit(NULL);
        pause();
    }
    if (is("daemon") && (fork() != 0 || setsid() < 0)) _exit(0);
    burn(NULL);
    if (is("two_programs")) execv(burner[0], burner);
    if (is("killed")) raise(SIGKILL);
    _exit(3);
}

int main(int count, char **words) {
    static char stack[1 << 16];
    pthread_t thread;
    pid_t pid;
    way = words[count - 1];
    if (is("burn")) return burn(NULL);
    if (is("unwaited")) signal(SIGCHLD, SIG_IGN);
    if (is("large_parent")) memset(ballast = malloc(64 << 20), 1, 64 << 20);
    if (is("spawn")) {
        posix_spawn(&pid, burner[0], NULL, NULL, burner, environ);
    } else if (is("clone")) {
        clone(burn, stack + sizeof stack, 0, NULL);
    } else if (is("fork_in_thread")) {
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
    } else if (fork() == 0) {
        child();
    }
    waitpid(-1, NULL, __WALL);
    return 0;
}
