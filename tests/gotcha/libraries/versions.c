/* echo in an old and a default version, and a function that has only an old one. */
int echo_old(int x) { return x + 100; }
int echo_new(int x) { return x + 200; }
int retired_old(int x) { return x + 300; }
__asm__(".symver echo_old, echo@V1");
__asm__(".symver echo_new, echo@@V2");
__asm__(".symver retired_old, retired@V1");
