/* The loader has no libc. It stays in the program's memory, and only its system calls pass the filter unseen. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <time.h>
#include <ucontext.h>

#include "layout.h"

#pragma GCC visibility push(hidden)

#define BIT(signal) (1ul << ((signal) - 1))
#define STOP_SIGNAL SIGSTKFLT
#define OUR_SIGNALS (BIT(STOP_SIGNAL) | BIT(SIGSYS))
#define ALL_SIGNALS ((uint64_t){~0ul})
#define SECOND 1000000000l

enum { PAGE = 4096, MASK_SIZE = 8 };
enum { STOPPED = -4000 }; /* In place of -EINTR, if only a checkpoint cut a wait short. */

/* As Linux has it, which is not as libc does. */
struct action {
    void *handler;
    long flags;
    void *restorer;
    uint64_t mask;
};

static inline uint64_t *mask_of(ucontext_t *context) { return (uint64_t *)&context->uc_sigmask; }

static inline int is_in_vdso(ucontext_t *context) {
    long place = context->uc_mcontext.gregs[REG_RIP];
    return control->vdso_start <= place && place < control->vdso_end;
}

static inline long perform(struct call *call) {
    long *arg = call->arg;
    return system_call(call->number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}

void *memcpy(void *to, const void *from, size_t size);

/* threads.c */
struct thread *this_thread(void);
struct thread *thread_with_id(long id);
long spawn(long flags, long stack, struct thread *thread, void (*function)(struct thread *));
long clone_thread(struct call *call, ucontext_t *context);
void start_threads(void);
void exit_thread(void);
void on_stop(int signal, siginfo_t *about, ucontext_t *context);
/* A system call that gives STOPPED if a checkpoint ends it. */
long interruptible(long a, long b, long c, long d, long e, long f, long number);

/* clocks.c */
long now(clockid_t clock);
long real_time(clockid_t clock);
long clock_by_system_call(clockid_t clock, struct timespec *time);
long tell_time(struct call *call);
long wait_for(struct call *call, uint64_t mask);

/* traps.c */
void on_trap(int signal, siginfo_t *about, ucontext_t *context);
