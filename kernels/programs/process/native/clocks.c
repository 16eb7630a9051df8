/* The program's clocks, which stand still while it is down, and its waits, which a checkpoint does not cut short. */
#include "loader.h"

#include <sys/resource.h>
#include <sys/times.h>

#define EXPORTED __attribute__((visibility("default")))
#define FOREVER INT64_MAX
enum { MICROSECOND = 1000, MILLISECOND = 1000000, TICK = SECOND / 100 };
/* A negative clock counts CPU time. It has the complement of a process's or thread's id, above its kind. */
enum { KIND_BITS = 3, KIND_MASK = 7, OF_A_THREAD = 4 };

static struct timespec to_timespec(long time) { return (struct timespec){time / SECOND, time % SECOND}; }
static struct timeval to_timeval(long time) { return (struct timeval){time / SECOND, time % SECOND / MICROSECOND}; }
static long from_timeval(struct timeval *time) { return time->tv_sec * SECOND + time->tv_usec * MICROSECOND; }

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

static long cpu_time_of_thread(clockid_t clock) {
    int id = ~(clock >> KIND_BITS);
    struct thread *thread = id ? thread_with_id(id) : this_thread();
    if (!thread) return -EINVAL;
    clockid_t real_clock = ~thread->real_id * (1 << KIND_BITS) | (clock & KIND_MASK);
    return shifted(real_clock, &thread->cpu_offset);
}

long now(clockid_t clock) {
    if (clock >= CLOCKS) return -EINVAL;
    if (clock == CLOCK_THREAD_CPUTIME_ID) return shifted(clock, &this_thread()->cpu_offset);
    if (clock < 0 && (clock & OF_A_THREAD)) return cpu_time_of_thread(clock);
    if (clock < 0) clock = CLOCK_PROCESS_CPUTIME_ID;
    return shifted(clock, (long *)&lasting->clock_offsets[clock]);
}

/* libc takes the loader for Linux's vDSO, and calls these three with no trap. */
EXPORTED long __vdso_clock_gettime(clockid_t clock, struct timespec *result) {
    int needs_real_id = clock < 0 || clock == CLOCK_THREAD_CPUTIME_ID; /* A restore meanwhile would change it. */
    uint64_t mask;
    if (needs_real_id) CALL(SYS_rt_sigprocmask, SIG_SETMASK, &ALL_SIGNALS, &mask, MASK_SIZE);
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
    long system_offset = who == RUSAGE_SELF ? lasting->system_offset : 0;
    usage->ru_utime = to_timeval(from_timeval(&usage->ru_utime) + user_offset);
    usage->ru_stime = to_timeval(from_timeval(&usage->ru_stime) + system_offset);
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

/* What the calls that wait have in common. */
struct wait {
    long limit; /* In nanoseconds, or FOREVER, or -EINVAL. */
    int is_absolute;
    clockid_t clock;
    long remainder; /* Where the program wants the time that is left, if anywhere. */
    uint64_t *mask; /* The signals to block meanwhile, if not the usual ones. */
};

/* `given` points to seconds and a fraction in `unit`s, or is null. */
static long limit_at(long given, long unit) {
    const long two_centuries = 200l * 365 * 86400;
    if (!given) return FOREVER;
    long seconds = ((long *)given)[0];
    long fraction = ((long *)given)[1];
    if (seconds > two_centuries) return FOREVER;
    if (seconds < 0 || fraction < 0 || (unit == 1 && fraction >= SECOND)) return -EINVAL;
    return seconds * SECOND + fraction * unit;
}

static struct wait wait_of(struct call *call) {
    long *arg = call->arg;
    struct wait wait = {.limit = FOREVER, .clock = CLOCK_MONOTONIC};
    switch (call->number) {
    case SYS_nanosleep:
        wait.limit = limit_at(arg[0], 1);
        wait.remainder = arg[1];
        break;
    case SYS_clock_nanosleep:
        wait.clock = arg[0];
        wait.is_absolute = arg[1] & TIMER_ABSTIME;
        wait.limit = limit_at(arg[2], 1);
        if (!wait.is_absolute) wait.remainder = arg[3];
        break;
    case SYS_poll:
        if ((int)arg[2] >= 0) wait.limit = (int)arg[2] * (long)MILLISECOND;
        break;
    case SYS_ppoll:
        wait.limit = limit_at(arg[2], 1);
        wait.mask = (uint64_t *)arg[3];
        break;
    case SYS_select:
        wait.limit = limit_at(arg[4], MICROSECOND);
        wait.remainder = arg[4];
        break;
    case SYS_pselect6:
        wait.limit = limit_at(arg[4], 1);
        wait.remainder = arg[4];
        if (arg[5]) wait.mask = *(uint64_t **)arg[5];
        break;
    case SYS_rt_sigsuspend:
        wait.mask = (uint64_t *)arg[0];
        break;
    case SYS_rt_sigtimedwait:
        wait.limit = limit_at(arg[2], 1);
        break;
    case SYS_futex:
        if (arg[1] & FUTEX_CLOCK_REALTIME) wait.clock = CLOCK_REALTIME;
        wait.is_absolute = (arg[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
        wait.limit = limit_at(arg[3], 1);
        break;
    }
    return wait;
}

static struct timespec time_until(long deadline, clockid_t clock) {
    long left = deadline - now(clock);
    return to_timespec(left > 0 ? left : 0);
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
    struct wait wait = wait_of(call);
    long deadline = wait.limit;
    if (deadline >= 0 && deadline != FOREVER && !wait.is_absolute) deadline += now(wait.clock);
    if (deadline < 0) return -EINVAL;
    if (wait.mask) mask = *wait.mask & ~OUR_SIGNALS;

    long result;
    do {
        struct timespec left = time_until(deadline, wait.clock);
        result = wait_once(call, deadline == FOREVER ? 0 : &left, mask);
    } while (result == STOPPED);

    if (wait.remainder && (result == -EINTR || call->number == SYS_select)) {
        struct timespec left = time_until(deadline, wait.clock);
        if (call->number == SYS_select) left.tv_nsec /= MICROSECOND; /* Its `timeval` is otherwise alike. */
        *(struct timespec *)wait.remainder = left;
    }
    return result;
}
