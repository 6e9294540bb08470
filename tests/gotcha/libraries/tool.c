/* A tool that wraps echo from its constructor, under the name TOOL, and appends DIGIT. */
#include <gotcha/gotcha.h>

static gotcha_wrappee_handle_t handle;

static int wrapper(int x) { return ((int (*)(int))gotcha_get_wrappee(handle))(x * 10 + DIGIT); }

__attribute__((constructor)) static void start(void) {
    gotcha_binding_t row = {"echo", (void *)wrapper, &handle};
    gotcha_wrap(&row, 1, TOOL);
}
