/* Executes a program in the way that its first argument names. With a second, it loses one block just before. What it
 * passes and what it holds are on the heap, and are not lost. */
#include "case.h"

FRAME void lose(void) {
    sink = malloc(1000);
    sink = NULL;
}

FRAME char *copy(const char *text) { return strdup(text); }

FRAME char **list(void) {
    char **words = calloc(2, sizeof *words);
    words[0] = copy("true");
    return words;
}

int main(int count, char **words) {
    char way = words[1][0], *held = copy("held");
    char *file = copy(way == 's' ? "./plain" : way == 'p' || way == 'P' ? "true" : "/bin/true");
    char **all = list();
    if (count > 2) lose();
    if (way == 'l') execl(file, (char *)all, NULL);
    else if (way == 'e') execle(file, "true", NULL, all);
    else if (way == 'p') execlp(file, "true", (char *)all, NULL);
    else if (way == 'v') execv(file, all);
    else execvp(file, all);
    free(held);
    return 1;
}
