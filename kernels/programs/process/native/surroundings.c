/* Gives the program its name, its variables and its terminal. It is in the library, and so may use libc. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *value_of(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

/* Each name is followed by '='. Another library's constructor may ask before ours has run. */
static const char *withheld_names(void) {
    static const char *names;
    if (!names) names = value_of("SLICEWISE_WITHHELD");
    return names ? names : "";
}

/* A program that was told that a withheld variable is not set would go on with its default, and nobody would know. */
char *getenv(const char *name) {
    char *value = value_of(name);
    size_t length = strlen(name);
    for (const char *one = withheld_names(); !value && *one; one = strchr(one, '=') + 1) {
        if (strncmp(one, name, length) || one[length] != '=') continue;
        dprintf(STDERR_FILENO,
                "Slicewise: the program asks for the variable %s, which it was not given.\n"
                "Unset that, or name it in Program(..., environment=[\"%s\"]), and start in a new store.\n",
                name, name);
        _exit(EXIT_FAILURE);
    }
    return value;
}

char *secure_getenv(const char *name) { return getenv(name); }

__attribute__((constructor)) static void begin(int count, char **arguments) {
    arguments[0] = program_invocation_name = value_of("SLICEWISE_NAME");
    program_invocation_short_name = basename(arguments[0]);
    withheld_names(); /* Its text stays on the stack. */
    unsetenv("SLICEWISE_WITHHELD");
    unsetenv("SLICEWISE_NAME");
    unsetenv("LD_PRELOAD");
    /* libc asks whether stdout is a terminal only if it is a device, and ours is a pipe. */
    if (isatty(STDOUT_FILENO)) setvbuf(stdout, NULL, _IOLBF, 0);
}
