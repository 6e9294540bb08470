/* Lets a case read what libgotcha writes to standard error. Include case.h first. */
static int warning_pipe[2], real_standard_error;

static void collect_warnings(void) {
    CHECK(pipe(warning_pipe) == 0);
    real_standard_error = dup(2);
    dup2(warning_pipe[1], 2), close(warning_pipe[1]);
}

/* Ends collecting. */
static const char *warnings(void) {
    static char text[1 << 16];
    dup2(real_standard_error, 2);
    CHECK(read(warning_pipe[0], text, sizeof text - 1) >= 0);
    return text;
}
