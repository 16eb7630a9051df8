/* Gives the program its name, its variables and its terminal. It is in the library, and so may use libc. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "layout.h"

static char *value_of(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

/* FNV-1a. */
static uint64_t hash_of(const char *name) {
    uint64_t hash = 0xCBF29CE484222325;
    for (; *name; name++) hash = (hash ^ *name) * 0x100000001B3;
    return hash;
}

/* The supervisor hears of each name before the program has its value, but not at each turn of a loop. */
char *getenv(const char *name) {
    enum { REMEMBERED = 1021 };
    static _Atomic uint64_t reported[REMEMBERED];
    uint64_t hash = hash_of(name);
    if (reported[hash % REMEMBERED] != hash) {
        CALL(SYS_getenv, name);
        reported[hash % REMEMBERED] = hash;
    }
    return value_of(name);
}

char *secure_getenv(const char *name) { return getenv(name); }

__attribute__((constructor)) static void begin(int count, char **arguments) {
    arguments[0] = program_invocation_name = value_of("SLICEWISE_NAME");
    program_invocation_short_name = basename(arguments[0]);
    unsetenv("SLICEWISE_NAME");
    unsetenv("LD_PRELOAD");
    /* libc asks whether stdout is a terminal only if it is a device, and ours is a pipe. */
    if (isatty(STDOUT_FILENO)) setvbuf(stdout, NULL, _IOLBF, 0);
}
