/* Refers to echo: by a call and, where asked, by address, from data, or from a constructor. */
int echo(int);

int use(int x) { return echo(x); }

#ifdef ADDRESS
void *echo_address(void) { return (void *)echo; }
#endif

#ifdef DATA
int (*writable_pointer)(int) = echo;
int (*const constant_pointer)(int) = echo;
#endif

#ifdef CONSTRUCTOR
int result_in_constructor = -1;
__attribute__((constructor)) static void start(void) { result_in_constructor = echo(0); }
#endif
