/* The program's clocks, which stand still while it is down, and its waits, which a checkpoint does not cut short. */
#include "loader.h"

#include <sys/resource.h>
#include <sys/times.h>

#define EXPORTED __attribute__((visibility("default")))
#define FOREVER INT64_MAX
enum { TICK = SECOND / 100, OF_A_THREAD = 4 };

static struct timespec to_timespec(long time) { return (struct timespec){time / SECOND, time % SECOND}; }
static struct timeval to_timeval(long time) { return (struct timeval){time / SECOND, time % SECOND / 1000}; }
static long from_timeval(struct timeval *time) { return time->tv_sec * SECOND + time->tv_usec * 1000; }

long clock_by_system_call(clockid_t clock, struct timespec *time) { return CALL(SYS_clock_gettime, clock, time); }

/* One instruction reads the address and jumps, so no checkpoint finds it in a register. */
int clock_through(clockid_t clock, struct timespec *time, long *function);
__asm__(".text\nclock_through: jmp *(%rdx)");

/* A thread is never stopped within the vDSO. But it could be within a handler that has interrupted the vDSO. */
static long read_clock(clockid_t clock, struct timespec *time) {
    int is_plain = clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC;
    if (is_plain && !lasting->has_handlers) return clock_through(clock, time, &control->vdso_clock);
    return clock_by_system_call(clock, time);
}

/* Like all functions here, it gives a negative errno if it fails. */
long real_time(clockid_t clock) {
    struct timespec time;
    long error = read_clock(clock, &time);
    return error ? error : time.tv_sec * SECOND + time.tv_nsec;
}

static long shifted(clockid_t clock, volatile long *offset) {
    for (;;) {
        long before = *offset;
        long time = real_time(clock);
        if (*offset == before) return time < 0 ? time : time + before; /* Otherwise a restore came between. */
    }
}

long now(clockid_t clock) {
    if (clock >= CLOCKS) return -EINVAL;
    if (clock < 0 && !(clock & OF_A_THREAD)) clock = CLOCK_PROCESS_CPUTIME_ID;
    if (clock >= 0 && clock != CLOCK_THREAD_CPUTIME_ID) return shifted(clock, (long *)&lasting->clock_offsets[clock]);
    /* A thread's clock has the complement of its id above three bits. */
    struct thread *thread = clock >= 0 || !~(clock >> 3) ? this_thread() : thread_with_id(~(clock >> 3));
    if (!thread) return -EINVAL;
    return shifted(clock >= 0 ? clock : ~thread->real_id * 8 | (clock & 7), &thread->cpu_offset);
}

/* libc takes the loader for Linux's vDSO, and calls these three with no trap. */
EXPORTED long __vdso_clock_gettime(clockid_t clock, struct timespec *result) {
    int needs_real_id = clock < 0 || clock == CLOCK_THREAD_CPUTIME_ID; /* A restore meanwhile would change it. */
    uint64_t all = ~0ul, mask;
    if (needs_real_id) CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, MASK_SIZE);
    long time = now(clock);
    if (needs_real_id) CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, 0, MASK_SIZE);
    *result = to_timespec(time);
    return time < 0 ? time : 0;
}

EXPORTED long __vdso_gettimeofday(struct timeval *result, void *zone) {
    if (result) *result = to_timeval(now(CLOCK_REALTIME));
    return zone ? CALL(SYS_gettimeofday, 0, zone) : 0;
}

EXPORTED long __vdso_time(long *result) {
    long seconds = now(CLOCK_REALTIME) / SECOND;
    if (result) *result = seconds;
    return seconds;
}

static long get_usage(int who, struct rusage *usage) {
    long error = CALL(SYS_getrusage, who, usage);
    if (error || who == RUSAGE_CHILDREN) return error;
    long user_offset = who == RUSAGE_SELF ? lasting->user_offset : this_thread()->cpu_offset;
    usage->ru_utime = to_timeval(from_timeval(&usage->ru_utime) + user_offset);
    usage->ru_stime = to_timeval(from_timeval(&usage->ru_stime) + (who == RUSAGE_SELF ? lasting->system_offset : 0));
    return 0;
}

static long get_ticks(struct tms *ticks) {
    struct rusage usage;
    get_usage(RUSAGE_SELF, &usage);
    if (ticks) *ticks = (struct tms){from_timeval(&usage.ru_utime) / TICK, from_timeval(&usage.ru_stime) / TICK, 0, 0};
    return now(CLOCK_MONOTONIC) / TICK;
}

long tell_time(struct call *call) {
    long *arg = call->arg;
    switch (call->number) {
    case SYS_clock_gettime: return __vdso_clock_gettime(arg[0], (void *)arg[1]);
    case SYS_gettimeofday: return __vdso_gettimeofday((void *)arg[0], (void *)arg[1]);
    case SYS_time: return __vdso_time((void *)arg[0]);
    case SYS_getrusage: return get_usage(arg[0], (void *)arg[1]);
    default: return get_ticks((void *)arg[0]);
    }
}

struct deadline {
    clockid_t clock;
    long time;
};

/* `given` points to seconds and a fraction in `unit`s, or is null. */
static struct deadline deadline_of(clockid_t clock, int is_absolute, long given, long unit) {
    enum { CENTURY = 100l * 365 * 86400 };
    long *parts = (long *)given;
    if (!parts || parts[0] > 2 * CENTURY) return (struct deadline){clock, FOREVER};
    if (parts[0] < 0 || parts[1] < 0 || (unit == 1 && parts[1] >= SECOND)) return (struct deadline){clock, -EINVAL};
    return (struct deadline){clock, parts[0] * SECOND + parts[1] * unit + (is_absolute ? 0 : now(clock))};
}

static long time_left(struct deadline deadline) {
    long left = deadline.time - now(deadline.clock);
    return left > 0 ? left : 0;
}

/* ppoll and pselect let signals in only while they wait, so none is missed around a checkpoint. */
static long wait_once(struct call *call, struct timespec *left, uint64_t mask) {
    long *arg = call->arg;
    long mask_and_size[] = {(long)&mask, MASK_SIZE};
    uint64_t blocked, wanted;
    long result;
    switch (call->number) {
    case SYS_poll:
    case SYS_ppoll: return interruptible(arg[0], arg[1], (long)left, (long)&mask, MASK_SIZE, 0, SYS_ppoll);
    case SYS_select:
    case SYS_pselect6:
        return interruptible(arg[0], arg[1], arg[2], arg[3], (long)left, (long)mask_and_size, SYS_pselect6);
    case SYS_futex:
        CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &blocked, MASK_SIZE);
        result = interruptible(arg[0], FUTEX_WAIT | (arg[1] & FUTEX_PRIVATE_FLAG), arg[2], (long)left, 0, 0, SYS_futex);
        break;
    case SYS_rt_sigtimedwait:
        wanted = *(uint64_t *)arg[0] & ~OUR_SIGNALS;
        CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &blocked, MASK_SIZE);
        result = interruptible((long)&wanted, arg[1], (long)left, MASK_SIZE, 0, 0, SYS_rt_sigtimedwait);
        break;
    default: return interruptible(0, 0, (long)left, (long)&mask, MASK_SIZE, 0, SYS_ppoll);
    }
    CALL(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, 0, MASK_SIZE);
    return result;
}

long wait_for(struct call *call, uint64_t mask) {
    long *arg = call->arg;
    long milliseconds[] = {0, (int)arg[2]};
    long given = 0, unit = 1, remainder = 0;
    clockid_t clock = CLOCK_MONOTONIC;
    int is_absolute = 0;
    uint64_t *other_mask = 0;
    switch (call->number) {
    case SYS_nanosleep: given = arg[0], remainder = arg[1]; break;
    case SYS_clock_nanosleep:
        given = arg[2], clock = arg[0], is_absolute = arg[1] & TIMER_ABSTIME, remainder = is_absolute ? 0 : arg[3];
        break;
    case SYS_poll: given = (int)arg[2] < 0 ? 0 : (long)milliseconds, unit = 1000000; break;
    case SYS_ppoll: given = arg[2], other_mask = (void *)arg[3]; break;
    case SYS_select: given = arg[4], unit = 1000, remainder = given; break;
    case SYS_pselect6: given = arg[4], remainder = given, other_mask = arg[5] ? *(void **)arg[5] : 0; break;
    case SYS_rt_sigsuspend: other_mask = (void *)arg[0]; break;
    case SYS_rt_sigtimedwait: given = arg[2]; break;
    case SYS_futex:
        given = arg[3], is_absolute = (arg[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
        clock = arg[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    }
    struct deadline deadline = deadline_of(clock, is_absolute, given, unit);
    if (deadline.time < 0) return -EINVAL;
    long result;
    do {
        struct timespec left = to_timespec(time_left(deadline));
        result = wait_once(call, deadline.time == FOREVER ? 0 : &left, other_mask ? *other_mask & ~OUR_SIGNALS : mask);
    } while (result == STOPPED);
    if (remainder && (result == -EINTR || call->number == SYS_select)) {
        struct timespec left = to_timespec(time_left(deadline));
        *(struct timespec *)remainder = (struct timespec){left.tv_sec, left.tv_nsec / unit};
    }
    return result;
}
