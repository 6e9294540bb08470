/* The function that most cases wrap. A rival definition is built with another OFFSET. */
#ifndef OFFSET
#define OFFSET 0
#endif

int echo(int x) { return x + OFFSET; }

/* Goes through this library's own PLT. */
int own_echo(int x) { return echo(x); }
