/* A small tree with recursion, a callback, output, one slow call and a second thread. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile int sink;

APART void leaf(void) { sink++; }
APART void twig(void) { leaf(); sink++; }
APART void lonely(void) { sink++; }
APART void hermit(void) { lonely(); sink++; }
APART void descend(int depth) { if (depth) descend(depth - 1); else twig(); sink++; }
APART void visit(void) { leaf(); sink++; }
APART void walk(void (*each)(void)) { each(); sink++; }
APART void jumper(void) { twig(); }
APART void nap(int round) { if (round == 7) usleep(300000); leaf(); sink++; }
APART void request(int round) { twig(); nap(round); printf("request %d\n", round); sink++; }
APART void *worker(void *unused) { twig(); return unused; }

#line 1 "lib/parser.c"
APART void token(void) { leaf(); sink++; }
APART void parse(void) { token(); puts("parsed"); twig(); sink++; }

#line 100 "layers.c"
int main(void) {
    parse();
    descend(3);
    walk(visit);
    hermit();
    jumper();
    for (int round = 0; round < 10; round++) request(round);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    return pthread_join(thread, NULL);
}
