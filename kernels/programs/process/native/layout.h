/* What the loader, the library and the supervisor share. layout.py has the same, and the build compares the two. */
#pragma once
#include <linux/futex.h>
#include <sys/syscall.h>

#include "channel.h"

enum { MOST_THREADS = 1024, MOST_CALLS = 256, WINDOWS = 61, CLOCKS = 12, RING_SIZE = 1 << 20, TEXT_SIZE = 1 << 20 };
enum phase { LOADING, STARTING, RUNNING, STOPPING, NOTING };
enum turn { IDLE, ASKED, ANSWERED };
enum { NO_CALL = -1 };
enum { SYS_getenv = 10000 }; /* Linux has no such call. It tells the supervisor the name of a variable that is read. */

/* A value that can be waited on. */
struct word {
    _Atomic uint32_t value, sleepers;
};

struct call {
    long number, arg[6], result;
};

struct thread {
    _Atomic int real_id; /* Linux clears it when the thread has gone. */
    int id;              /* What the program takes it to be. */
    _Atomic long phase;  /* The last one that it has acted on. */
    long pointer, context;
    int *id_word; /* What pthread_join waits on. */
    long cpu_offset, cpu_time;
    uint64_t pending_signals;
};

/* The part of a file that may be written without a word to the supervisor. */
struct window {
    uint64_t device, inode;
    long start, end;
    long stream; /* 1 or 2 if the file stands for stdout or stderr. */
};

struct header {
    uint32_t sender;      /* The asker of a request, or the stream of some text. */
    uint32_t size;
    uint32_t record_size; /* With this header and the padding. */
    uint32_t unused;
};

struct mailbox {
    struct word turn;
    uint64_t size;
    char reply[SW_MOST_REPLY];
};

/* The part that an image holds. */
struct lasting {
    long process_id, last_id, heap_end, has_handlers;
    _Atomic long clock_offsets[CLOCKS];
    long user_offset, system_offset;
    struct thread threads[MOST_THREADS];
    struct word ring_lock, sent, received;
    char ring[RING_SIZE + sizeof(struct header) + SW_MOST_PAYLOAD]; /* A request runs past the end, and never wraps. */
    struct mailbox mailboxes[MOST_THREADS];
};

struct control {
    struct lasting lasting;
    _Alignas(4096) long supervisor_id;
    struct word doorbell, phase;
    long vdso_start, vdso_end, vdso_clock; /* Linux's own vDSO, which no image holds, and its clock_gettime. */

    /* System calls that the supervisor has the agent make. */
    struct word batches_asked, batches_done;
    long call_count;
    struct call calls[MOST_CALLS];
    char call_data[1 << 16];

    /* A system call of the program's, which the supervisor may change, or answer itself. */
    struct word trap_lock, trap_turn;
    struct call trap;
    long write_position, write_size;
    char trap_path[4096];
    struct window windows[WINDOWS];

    _Atomic uint64_t text_written, text_read;
    char text[2 * TEXT_SIZE];
};
_Static_assert(offsetof(struct control, text) == TEXT_OFFSET, "layout.h and layout.py differ");

#define control ((struct control *)CONTROL_ADDRESS)
#define lasting (&control->lasting)

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#define PADDED_CALL(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CALL(...) PADDED_CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline void sleep_while(struct word *word, uint32_t value) {
    word->sleepers++;
    while (word->value == value) CALL(SYS_futex, &word->value, FUTEX_WAIT, value);
    word->sleepers--;
}

/* With busy cores, a pure spin would keep the other side from running. */
static inline void wait_while(struct word *word, uint32_t value) {
    enum { SPINS = 200, YIELDS = 200 };
    for (int tries = 0; word->value == value; tries++) {
        if (tries < SPINS) __builtin_ia32_pause();
        else if (tries < SPINS + YIELDS) CALL(SYS_sched_yield);
        else sleep_while(word, value);
    }
}

static inline void wake(struct word *word) {
    if (word->sleepers) CALL(SYS_futex, &word->value, FUTEX_WAKE, INT32_MAX);
}

static inline void set(struct word *word, uint32_t value) {
    word->value = value;
    wake(word);
}

static inline void lock(struct word *word) {
    while (__atomic_exchange_n(&word->value, 1, __ATOMIC_SEQ_CST)) wait_while(word, 1);
}

static inline void unlock(struct word *word) { set(word, 0); }

static inline void ring_doorbell(void) {
    control->doorbell.value++;
    wake(&control->doorbell);
}

static inline uint32_t record_size(size_t size) { return sizeof(struct header) + (size + 15) / 16 * 16; }
