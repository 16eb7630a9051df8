/* The start of the process. The supervisor fills it through the agent, a thread that makes system calls on request. */
#include "loader.h"

#include <sys/mman.h>
#include <sys/prctl.h>

enum { STACK_SIZE = 16384, HAS_RESTORER = 0x04000000 };
enum { CANNOT_SHARE = 125 }; /* An exit status. */
_Alignas(16) char first_stack[STACK_SIZE], agent_stack[STACK_SIZE];

/* Unwinders know a signal's frame by exactly these two instructions. */
void return_from_signal(void);
__asm__(".text\n"
        "nop\n"
        "return_from_signal: movq $15, %rax\n" /* rt_sigreturn */
        "syscall\n"
        ".globl _start\n"
        "_start: lea first_stack+16384(%rip), %rsp\n" /* STACK_SIZE */
        "call load");

void *memcpy(void *to, const void *from, size_t size) {
    void *end = to;
    __asm__ volatile("rep movsb" : "+D"(end), "+S"(from), "+c"(size) : : "memory");
    return to;
}

static void serve_supervisor(struct thread *unused) {
    for (uint32_t done = 0;; done++) {
        wait_while(&control->batches_asked, done);
        for (long index = 0; index < control->call_count; index++)
            control->calls[index].result = perform(&control->calls[index]);
        set(&control->batches_done, done + 1);
    }
}

static void handle(int signal, void *handler) {
    struct action action = {handler, SA_SIGINFO | SA_RESTART | HAS_RESTORER, return_from_signal, ALL_SIGNALS};
    CALL(SYS_rt_sigaction, signal, &action, 0, MASK_SIZE);
}

/* The shared memory comes as stdin. */
void load(void) {
    CALL(SYS_rt_sigprocmask, SIG_SETMASK, &ALL_SIGNALS, 0, MASK_SIZE);
    CALL(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    long address = CALL(SYS_mmap, control, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, 0, 0);
    if (address != (long)control || CALL(SYS_getppid) != control->supervisor_id) CALL(SYS_exit_group, CANNOT_SHARE);
    control->vdso_clock = (long)clock_by_system_call;
    handle(SIGSYS, on_trap);
    handle(STOP_SIGNAL, on_stop);
    if (spawn(0, (long)agent_stack + STACK_SIZE, 0, serve_supervisor) < 0) CALL(SYS_exit_group, CANNOT_SHARE);
    sleep_while(&control->phase, LOADING);
    start_threads();
}
