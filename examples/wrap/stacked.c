/* Two tools wrap puts, and their priorities decide which sees the text first.
 *
 *     cc stacked.c -o stacked -I$PREFIX/include -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -lgotcha && ./stacked
 */
#include <ctype.h>
#include <gotcha/gotcha.h>
#include <stdio.h>

typedef int puts_function(const char *);

static gotcha_wrappee_handle_t shout_handle, quote_handle;

static int shout(const char *text) {
    char loud[80] = "";
    for (size_t at = 0; text[at] && at < sizeof loud - 1; at++) loud[at] = toupper((unsigned char)text[at]);
    return ((puts_function *)gotcha_get_wrappee(shout_handle))(loud);
}

static int quote(const char *text) {
    char quoted[80];
    snprintf(quoted, sizeof quoted, "[quote] \"%s\"", text);
    return ((puts_function *)gotcha_get_wrappee(quote_handle))(quoted);
}

int main(void) {
    gotcha_binding_t shouting = {"puts", shout, &shout_handle}, quoting = {"puts", quote, &quote_handle};
    gotcha_set_priority("shout", 2);
    gotcha_set_priority("quote", 1);
    if (gotcha_wrap(&quoting, 1, "quote") || gotcha_wrap(&shouting, 1, "shout")) return 1;
    puts("hello"); /* [quote] "HELLO" */

    gotcha_set_priority("quote", 3);
    puts("hello"); /* [QUOTE] "HELLO" */

    gotcha_unwrap("shout");
    puts("hello"); /* [quote] "hello" */

    gotcha_unwrap("quote");
    puts("hello"); /* hello */
    return 0;
}
