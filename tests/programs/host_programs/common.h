#define _GNU_SOURCE 1
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

typedef size_t ask_t(const void *, size_t, void *, size_t);

/* Waits for the test, which may save or kill the program here. A native run goes straight on. */
static inline void halt(void) {
    ask_t *ask = (ask_t *)dlsym(RTLD_DEFAULT, "sw_ask");
    if (ask) ask(0, 0, 0, 0);
}

static inline uint64_t next(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

#define CASE(name) if (!strcmp(argv[1], name))
