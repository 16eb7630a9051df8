/* Random calls on a few names and descriptors. It prints what each gave. Arguments: a seed, and how many. */
#include "common.h"

#include <sys/uio.h>

static const char *names[] = {"a", "b", "c", "old", "large", "d/a", "d/b", "e/a", "d/f/a", "d", "e", "d/f", "pointer"};
enum { NAMES = sizeof names / sizeof *names, FILES = 9, SLOTS = 4 };
static const int modes[] = {O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_APPEND, O_RDWR | O_CREAT | O_TRUNC, O_RDWR | O_CREAT | O_EXCL};

int main(int argc, char **argv) {
    uint64_t state = atoi(argv[1]);
    static char data[1 << 16];
    int slots[SLOTS] = {-1, -1, -1, -1};
    for (int step = 0; step < atoi(argv[2]); step++) {
        const char *name = names[next(&state) % NAMES], *other = names[next(&state) % NAMES];
        const char *file = names[next(&state) % FILES], *folder = names[FILES + next(&state) % 3];
        int *slot = &slots[next(&state) % SLOTS], copied = slots[next(&state) % SLOTS];
        long size = next(&state) % sizeof data, place = next(&state) % 2500000, result = 0, call = next(&state) % 22;
        memset(data, step, size);
        errno = 0;
        switch (call) {
        case 0: case 1: case 2: close(*slot), result = *slot = open(step % 7 ? file : name, modes[next(&state) % 4], step % 5 ? 0644 : 0444); break;
        case 3: case 4: case 5: result = write(*slot, data, size); break;
        case 6: result = pwrite(*slot, data, size, place); break;
        case 7: result = writev(*slot, (struct iovec[]){{data, size}, {&step, sizeof step}}, 2); break;
        case 8: result = lseek(*slot, place % 70000, SEEK_SET); break;
        case 9: result = ftruncate(*slot, place); break;
        case 10: result = truncate(file, place % 1000); break;
        case 11: result = rename(file, names[next(&state) % FILES]); break;
        case 12: result = rename(name, other); break;
        case 13: result = remove(name); break;
        case 14: result = mkdir(folder, 0755); break;
        case 15: result = chmod(name, step % 2 ? 0700 : 0750); break;
        case 16: result = symlink(names[step % 4], "pointer"); break;
        case 17: if (copied != *slot) close(*slot), result = *slot = dup(copied); break;
        case 18: close(*slot), result = *slot = dup(fileno(tmpfile())); break;
        case 19: result = symlink("d", "e"); break;
        default:
            size = read(*slot, data, size);
            for (long at = 0; at < size; at++) result = result * 3 % 1000003 + data[at];
        }
        printf("%d: call %ld gave %ld, errno %d\n", step, call, result, errno);
        if (step % 4 == 0) fflush(stdout), halt();
    }
}
