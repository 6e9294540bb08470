/* A program that sheds the pages of all its code keeps its sites, and loses the data that it drops with them.
 * build: gcc -O2
 * calls: step=200
 */
#include "case.h"

CALLED void step(void) { WORK(); }

int main(void) {
    char line[512], access[8], *start, *end;
    char *data = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 100; i++) step();
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (sscanf(line, "%p-%p %4s", &start, &end, access) == 3 && access[2] == 'x' && !strchr(line, '['))
            CHECK(!madvise(start, end - start, MADV_DONTNEED));
    *data = 1;
    CHECK(!madvise(data, PAGE, MADV_DONTNEED) && !*data);
    for (int i = 0; i < 100; i++) step();
}
