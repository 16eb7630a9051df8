/* How a call of the CUDA runtime reaches the server. calls/base.py has the same structures. */
#pragma once
#include <stdint.h>

#include "channel.h"

enum { REGISTER_WORDS = 6, STACK_WORDS = 8, LONGEST_NAME = 64 };
enum { HAS_TEXT = 1, FORGET_LAUNCHES = 2 }; /* The flags of a reply. */

struct caller {
    uint32_t device, thread;
    uint32_t is_per_thread; /* Whether stream 0 is the thread's own. */
    uint32_t version;
};

/* Arguments as the System V ABI passes them. Those that the call does not have are of no meaning. */
struct stacked {
    uint64_t words[STACK_WORDS];
};

struct arguments {
    uint64_t registers[REGISTER_WORDS];
    struct stacked stacked;
};

struct reply {
    int32_t status;
    uint16_t flags, size;
    _Alignas(8) char data[SW_MOST_REPLY - 8];
};

struct caller caller(int is_per_thread);
void forget_launches(void);

/* Both return the call's status. Only `forward` keeps a failure as the thread's last error. `reply` may be null. */
int ask(const char *name, int is_per_thread, struct arguments arguments, struct reply *reply);
int forward(const char *name, int is_per_thread, struct arguments arguments, struct reply *reply);
int noted(int status);

#define WORDS(...) ((struct arguments){.registers = {__VA_ARGS__}})

/* Defines a function that the server answers by itself, whatever its parameters are. */
#define FORWARD(symbol, name, is_per_thread)                                                                  \
    int symbol(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, struct stacked rest) { \
        return forward(#name, is_per_thread, (struct arguments){{a, b, c, d, e, f}, rest}, 0);                \
    }
