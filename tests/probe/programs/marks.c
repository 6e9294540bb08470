/* USDT probes, with a semaphore, in a library that is opened and closed twice.
 * compile on x86_64: cc -O2 -Wall -Wextra -Werror -shared -fPIC -DLIBRARY marks.c -o libmarks.so
 * compile on aarch64: cc -O2 -fno-section-anchors -Wall -Wextra -Werror -shared -fPIC -DLIBRARY marks.c -o libmarks.so
 * compile: cc -O2 -Wall -Wextra -Werror marks.c -o marks
 * probe: usdt:./libmarks.so:shop:sale { @[probe, str(arg0), arg1, arg2, arg3] = count(); }
 * prints: @[usdt:./libmarks.so:shop:sale, tea, -4, 7, 200]: 2
 * probe: usdt:./libmarks.so:* { @[probe] = count(); }
 * prints: @[usdt:./libmarks.so:shop:sale]: 2
 * prints: @[usdt:./libmarks.so:shop:visit]: 4
 * probe: usdt:./libmarks.so:visit { @ = sum(arg1); }
 * refused: has 1 arguments
 */
#ifdef LIBRARY
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"), visibility("hidden"))) volatile unsigned short shop_sale_semaphore, shop_visit_semaphore;
static unsigned char price = 200;

void sell(const char *item, int change, unsigned char raise) {
    STAP_PROBE1(shop, visit, 1);
    if (shop_sale_semaphore) STAP_PROBE4(shop, sale, item, change, 7, price);
    price += raise;
    STAP_PROBE1(shop, visit, change);
}
#else
#include <dlfcn.h>

int main(void) {
    for (int i = 0; i < 2; i++) {
        void *library = dlopen("./libmarks.so", RTLD_NOW);
        ((void (*)(const char *, int, unsigned char))dlsym(library, "sell"))("tea", -4, 1);
        dlclose(library);
    }
}
#endif
