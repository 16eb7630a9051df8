/* Starts, stops and ends threads. A stopped one is a signal's frame on its stack. Returning from that resumes it. */
#include "loader.h"

#include <asm/prctl.h>
#include <linux/sched.h>

enum {
    SHARING = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD,
    OWN_STATE = CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
    MARGIN = 256,         /* Bytes left alone below a stack pointer, for the red zone. */
    NO_THREAD = 124,      /* An exit status. */
    HIGHEST_ID = 1 << 22, /* As under Linux. */
};

/* Its arguments are already where `syscall` wants them, but for the fourth and the number. */
extern char after_interruptible[];
__asm__(".text\n"
        ".globl interruptible\n"
        "interruptible: .cfi_startproc\n"
        "mov 8(%rsp), %rax\n"
        "mov %rcx, %r10\n"
        "syscall\n"
        "after_interruptible: ret\n"
        ".cfi_endproc");

/* The parent returns. The child finds `function` on its new stack, and calls it with the thread. */
long clone_and_call(long flags, long stack, void *id, void (*function)(struct thread *), long pointer, struct thread *);
__asm__(".text\n"
        "clone_and_call: mov %rcx, -8(%rsi)\n"
        "mov %rdx, %r10\n"
        "sub $16, %rsi\n"
        "mov $56, %eax\n" /* clone */
        "syscall\n"
        "test %rax, %rax\n"
        "jz 1f\n"
        "ret\n"
        "1: mov %r9, %rdi\n"
        "call *8(%rsp)");

long spawn(long flags, long stack, struct thread *thread, void (*function)(struct thread *)) {
    void *id = thread ? &thread->real_id : 0;
    return clone_and_call(SHARING | flags, stack & -16, id, function, thread ? thread->pointer : 0, thread);
}

struct thread *this_thread(void) {
    int real_id = CALL(SYS_gettid);
    struct thread *thread = lasting->threads;
    while (thread->real_id != real_id) thread++;
    return thread;
}

struct thread *thread_with_id(long id) {
    for (struct thread *thread = lasting->threads; thread < lasting->threads + MOST_THREADS; thread++)
        if (thread->real_id && thread->id == (int)id) return thread;
    return 0;
}

/* Once all threads are ready, it returns from the signal whose frame it has. */
static void enter(struct thread *thread) {
    thread->cpu_offset = thread->cpu_time;
    thread->phase = STARTING;
    sleep_while(&control->phase, STARTING);
    __asm__ volatile("mov %0, %%rsp\nsyscall" : : "r"(thread->context), "a"(SYS_rt_sigreturn) : "memory");
}

static long start(struct thread *thread) { return spawn(OWN_STATE, thread->context - MARGIN, thread, enter); }

/* Makes the threads of the table, and becomes the first. */
void start_threads(void) {
    struct thread *first = lasting->threads;
    for (struct thread *thread = first + 1; thread < first + MOST_THREADS; thread++)
        if (thread->real_id && start(thread) < 0) CALL(SYS_exit_group, NO_THREAD);
    if (!first->real_id) CALL(SYS_exit); /* `main` has called pthread_exit. */
    CALL(SYS_arch_prctl, ARCH_SET_FS, first->pointer);
    first->real_id = CALL(SYS_set_tid_address, &first->real_id);
    enter(first);
}

/* Puts a copy of a signal's frame on a new stack, in which `clone` has returned 0. */
static long frame_for_child(ucontext_t *parent, long stack) {
    enum { LEGACY_SIZE = 512, SIZES_AT = 464 };
    struct _fpx_sw_bytes *sizes = (void *)((char *)parent->uc_mcontext.fpregs + SIZES_AT);
    long size = sizes->magic1 == FP_XSTATE_MAGIC1 ? sizes->extended_size : LEGACY_SIZE;
    char *registers = memcpy((void *)((stack - MARGIN - size) & -64), parent->uc_mcontext.fpregs, size);
    ucontext_t *child = (ucontext_t *)registers - 1;
    memcpy(child, parent, offsetof(ucontext_t, uc_sigmask) + MASK_SIZE);
    child->uc_stack = (stack_t){.ss_flags = SS_DISABLE};
    child->uc_mcontext.fpregs = (void *)registers;
    child->uc_mcontext.gregs[REG_RSP] = stack;
    child->uc_mcontext.gregs[REG_RAX] = 0;
    return (long)child;
}

/* The ids are ours, since Linux might give a new thread the id that an old one had before a restore. */
static int new_id(void) {
    for (;;) {
        int id = lasting->last_id % HIGHEST_ID + 1;
        lasting->last_id = id;
        if (id != lasting->process_id && !thread_with_id(id)) return id;
    }
}

static struct thread *free_slot(void) {
    for (struct thread *thread = lasting->threads + 1; thread < lasting->threads + MOST_THREADS; thread++)
        if (!thread->real_id) return thread;
    return 0;
}

long clone_thread(struct call *call, ucontext_t *context) {
    struct thread *thread = free_slot();
    if (!thread) return -EAGAIN;
    int id = new_id();
    *thread = (struct thread){.id = id, .id_word = (int *)call->arg[3], .pointer = call->arg[4]};
    thread->context = frame_for_child(context, call->arg[1]);
    *(int *)call->arg[2] = id;
    long result = start(thread);
    return result < 0 ? result : id;
}

/* Clears the word, wakes whoever joins it, and exits. Another thread may by then have freed its stack. */
void exit_thread(void) {
    __asm__ volatile("movl $0, (%%rdi)\n"
                     "syscall\n"
                     "mov %0, %%eax\n"
                     "xor %%edi, %%edi\n"
                     "syscall"
                     :
                     : "i"(SYS_exit), "a"(SYS_futex), "D"(this_thread()->id_word), "S"(FUTEX_WAKE), "d"(1)
                     : "memory");
}

void on_stop(int signal, siginfo_t *about, ucontext_t *context) {
    if (is_in_vdso(context)) return; /* The signal will be sent again. */
    greg_t *registers = context->uc_mcontext.gregs;
    if (registers[REG_RIP] == (long)after_interruptible && registers[REG_RAX] == -EINTR) registers[REG_RAX] = STOPPED;
    struct thread *thread = this_thread();
    thread->context = (long)context;
    CALL(SYS_arch_prctl, ARCH_GET_FS, &thread->pointer);
    for (uint32_t phase; (phase = control->phase.value) != RUNNING;) {
        if (phase == NOTING) { /* All have stopped, so none can send this one a signal any more. */
            CALL(SYS_rt_sigpending, &thread->pending_signals, MASK_SIZE);
            thread->cpu_time = now(CLOCK_THREAD_CPUTIME_ID);
        }
        thread->phase = phase;
        sleep_while(&control->phase, phase);
    }
}
