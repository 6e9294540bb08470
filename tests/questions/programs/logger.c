/* Writes to a log in several ways, rotates it, and writes to another file by the same descriptor. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#define APART __attribute__((noipa))

APART void first(FILE *log) { fprintf(log, "first %d\n", 1); }
APART void second(FILE *log) { fputs("second\n", log); }
APART void raw(int log) { write(log, "raw\n", 4); }
APART void placed(int log) { pwrite(log, "placed\n", 7, 100); }
APART void elsewhere(FILE *other) { fputs("secret\n", other); }
APART void unclosed(FILE *log) { fputs("unclosed\n", log); }
APART void reported(const char *text) {
    errno = ENOENT;
    syslog(LOG_INFO, "%s %d: %m", text, 42);
    syslog(LOG_DEBUG, "masked");
}

int main(void) {
    FILE *log = fopen("app.log", "w");
    first(log);
    fflush(log);
    second(log);
    fclose(log);
    FILE *other = fopen("other.txt", "w");
    elsewhere(other);
    fclose(other);

    rename("app.log", "app.log.1");
    int descriptor = open("app.log", O_WRONLY | O_CREAT, 0666);
    raw(dup(descriptor));
    placed(descriptor);
    unclosed(fopen("./app.log", "a"));

    static char text[1501];
    setlogmask(LOG_UPTO(LOG_INFO));
    reported("short");
    reported(memset(text, 'x', sizeof text - 1));
}
