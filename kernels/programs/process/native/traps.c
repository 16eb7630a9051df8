/* System calls that the filter stops come here, with all signals blocked, so that no checkpoint falls within one. */
#include "loader.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { CANCEL_SIGNAL = 32, SETUID_SIGNAL = 33 }; /* libc's own. The second is never sent, since setuid is refused. */

/* A page of a file in the journal. A file that is newer than this was changed by someone else. */
#define last_change (*(volatile long *)STAMP_ADDRESS)

/* The program may be killed within the call. Linux dates a write by its start, so that is stamped too. */
static long perform_and_stamp(struct call *call) {
    static long last_sync;
    last_change = real_time(CLOCK_REALTIME);
    if (last_change > last_sync + STAMP_LAG) {
        last_sync = last_change;
        CALL(SYS_msync, STAMP_ADDRESS, PAGE, MS_SYNC);
        last_change = real_time(CLOCK_REALTIME);
    }
    long result = perform(call);
    last_change = real_time(CLOCK_REALTIME);
    return result;
}

static long ask_supervisor(struct call *call) {
    control->trap = *call;
    control->trap_turn.value = ASKED;
    ring_doorbell();
    wait_while(&control->trap_turn, ASKED);
    return control->trap.number == NO_CALL ? control->trap.result : perform_and_stamp(&control->trap);
}

static int queue_text(long stream, const void *text, size_t size) {
    uint64_t start = control->text_written;
    if (size > TEXT_SIZE || start + record_size(size) - control->text_read > TEXT_SIZE) return 0;
    struct header *header = (struct header *)(control->text + start % TEXT_SIZE);
    *header = (struct header){.sender = stream, .size = size, .record_size = record_size(size)};
    memcpy(header + 1, text, size);
    control->text_written = start + record_size(size);
    return 1;
}

static long size_of_write(struct call *call) {
    if (call->number == SYS_write || call->number == SYS_pwrite64) return call->arg[2];
    struct iovec *parts = (void *)call->arg[1];
    long size = 0;
    for (int index = 0; index < (int)call->arg[2]; index++) size += parts[index].iov_len;
    return size;
}

static long position_of_write(struct call *call, struct stat *file) {
    if (CALL(SYS_fcntl, call->arg[0], F_GETFL) & O_APPEND) return file->st_size;
    if (call->number == SYS_pwrite64 || call->number == SYS_pwritev) return call->arg[3];
    return CALL(SYS_lseek, call->arg[0], 0, SEEK_CUR);
}

static long write_file(struct call *call) {
    struct stat file;
    long error = CALL(SYS_fstat, call->arg[0], &file);
    if (error) return error;
    struct window *window = &control->windows[file.st_ino % WINDOWS];
    int is_known = window->inode == file.st_ino && window->device == file.st_dev;
    long size = size_of_write(call);
    int is_text = is_known && window->stream && call->number == SYS_write;
    if (is_text && queue_text(window->stream, (void *)call->arg[1], size)) return size;

    long position = position_of_write(call, &file);
    if (is_known && !window->stream && window->start <= position && position + size <= window->end)
        return perform_and_stamp(call);
    control->write_position = position;
    control->write_size = size;
    return ask_supervisor(call);
}

static long whole_pages(long address) { return (address + PAGE - 1) & -PAGE; }

/* Linux's own heap could not be put back at its address. */
static long move_heap_end(long end) {
    long mapped = whole_pages(lasting->heap_end);
    long needed = whole_pages(end);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (end < HEAP_ADDRESS) return lasting->heap_end;
    if (needed > mapped && CALL(SYS_mmap, mapped, needed - mapped, PROT_READ | PROT_WRITE, flags, -1) != mapped)
        return lasting->heap_end;
    if (needed < mapped) CALL(SYS_munmap, needed, mapped - needed);
    lasting->heap_end = end;
    return end;
}

static long change_mask(struct call *call, uint64_t *mask) {
    int how = call->arg[0];
    uint64_t *given = (void *)call->arg[1];
    uint64_t *old = (void *)call->arg[2];
    uint64_t before = *mask;
    if (given) {
        if (how == SIG_BLOCK) *mask |= *given;
        else if (how == SIG_UNBLOCK) *mask &= ~*given;
        else if (how == SIG_SETMASK) *mask = *given;
        else return -EINVAL;
        *mask &= ~OUR_SIGNALS;
    }
    if (old) *old = before;
    return 0;
}

static long change_action(struct call *call) {
    int signal = call->arg[0];
    if (signal == SIGSYS || signal == STOP_SIGNAL) /* They seem to have no handler, as SIGKILL has none. */
        return CALL(SYS_rt_sigaction, SIGKILL, 0, call->arg[2], call->arg[3]);
    if (!call->arg[1]) return perform(call);
    struct action action = *(struct action *)call->arg[1];
    action.mask &= ~OUR_SIGNALS;
    if (action.handler != SIG_DFL && action.handler != SIG_IGN && signal != SETUID_SIGNAL) lasting->has_handlers = 1;
    return CALL(SYS_rt_sigaction, signal, &action, call->arg[2], call->arg[3]);
}

/* Makes a call whose argument at `index` is the id of one of the program's threads, or 0 for the caller. */
static long with_real_id(struct call *call, int index) {
    struct thread *thread = (int)call->arg[index] ? thread_with_id(call->arg[index]) : this_thread();
    if (!thread) return -ESRCH;
    call->arg[index] = thread->real_id;
    return perform(call);
}

static long under_lock(struct call *call, ucontext_t *context) {
    switch (call->number) {
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev: return write_file(call);
    case SYS_brk: return move_heap_end(call->arg[0]);
    case SYS_clone:
        if ((call->arg[0] & CLONE_THREAD) && (call->arg[0] & CLONE_CHILD_CLEARTID)) return clone_thread(call, context);
    }
    return ask_supervisor(call);
}

static long emulate(struct call *call, ucontext_t *context) {
    int futex_command = call->arg[1] & FUTEX_CMD_MASK;
    switch (call->number) {
    case SYS_clock_gettime:
    case SYS_gettimeofday:
    case SYS_time:
    case SYS_getrusage:
    case SYS_times: return tell_time(call);
    case SYS_futex:
        if (futex_command != FUTEX_WAIT && futex_command != FUTEX_WAIT_BITSET) break;
        /* Falls through. */
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_pause:
    case SYS_poll:
    case SYS_ppoll:
    case SYS_select:
    case SYS_pselect6:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: return wait_for(call, *mask_of(context));
    case SYS_rt_sigprocmask: return change_mask(call, mask_of(context));
    case SYS_rt_sigaction: return change_action(call);
    /* libc's handler for pthread_cancel compares this with the real sender. */
    case SYS_getpid: return *mask_of(context) & BIT(CANCEL_SIGNAL) ? perform(call) : lasting->process_id;
    case SYS_getppid: return 1;
    case SYS_gettid: return this_thread()->id;
    case SYS_set_tid_address:
        this_thread()->id_word = (int *)call->arg[0];
        return this_thread()->id;
    case SYS_exit:
        exit_thread();
        break;
    case SYS_tgkill:
        call->arg[0] = CALL(SYS_getpid);
        return with_real_id(call, 1);
    case SYS_sched_getaffinity:
    case SYS_sched_setaffinity:
    case SYS_sched_getparam:
    case SYS_sched_setparam:
    case SYS_sched_getscheduler:
    case SYS_sched_setscheduler:
    case SYS_prlimit64: return with_real_id(call, 0);
    }
    lock(&control->trap_lock);
    long result = under_lock(call, context);
    unlock(&control->trap_lock);
    return result;
}

void on_trap(int signal, siginfo_t *about, ucontext_t *context) {
    if (about->si_code <= 0) return; /* Someone has sent the signal. */
    greg_t *saved = context->uc_mcontext.gregs;
    struct call call = {
        .number = about->si_syscall,
        .arg = {saved[REG_RDI], saved[REG_RSI], saved[REG_RDX], saved[REG_R10], saved[REG_R8], saved[REG_R9]},
    };
    saved[REG_RAX] = emulate(&call, context);
}
