/* What the cases share. They avoid stdio, so that the C library allocates nothing of its own. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : abort())

static void *volatile sink __attribute__((unused));
