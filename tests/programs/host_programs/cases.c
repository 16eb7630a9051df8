/* One small behaviour for each first argument. */
#include "common.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>

static volatile int caught;
static void count(int signal) { caught++; }
static void dawdle(int signal) { usleep(1000); }

static double seconds(clockid_t clock) {
    struct timespec time;
    assert(!clock_gettime(clock, &time));
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void print_clocks(void) {
    struct timeval day;
    struct rusage usage;
    struct tms ticks;
    struct timespec direct;
    clockid_t own;
    gettimeofday(&day, 0), getrusage(RUSAGE_SELF, &usage), pthread_getcpuclockid(pthread_self(), &own);
    syscall(SYS_clock_gettime, CLOCK_REALTIME, &direct);
    printf("%ld %ld %ld %f %f ", time(0), day.tv_sec, direct.tv_sec, seconds(CLOCK_MONOTONIC), times(&ticks) / 100.0);
    printf("%f %f %f ", clock() * 1e-6, seconds(CLOCK_THREAD_CPUTIME_ID), seconds(own));
    printf("%f\n", usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6);
}

/* Each wait must last as long as was asked, by the program's own clock, and end for the right reason. */
static void *wait_in_some_way(void *way) {
    struct timespec span = {0, 300000000}, deadline;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    sem_t empty;
    sigset_t none;
    sem_init(&empty, 0, 0), sigemptyset(&none), pthread_mutex_lock(&mutex);
    double began = seconds(CLOCK_MONOTONIC);
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + span.tv_nsec) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + span.tv_nsec) % 1000000000;
    switch ((long)way) {
    case 0: assert(!nanosleep(&span, 0)); break;
    case 1: assert(!clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &deadline, 0)); break;
    case 2: assert(!poll(0, 0, 300)); break;
    case 3: assert(!select(0, 0, 0, 0, &(struct timeval){0, 300000})); break;
    case 4: assert(pthread_cond_timedwait(&never, &mutex, &deadline) == ETIMEDOUT); break;
    case 5: assert(sem_timedwait(&empty, &deadline) && errno == ETIMEDOUT); break;
    case 6: assert(sigtimedwait(&none, 0, &span) < 0 && errno == EAGAIN);
    }
    assert(seconds(CLOCK_MONOTONIC) - began > 0.299);
    return 0;
}

static void *sleep_on(void *unused) {
    for (;;) sleep(1000);
}

static void *block_all(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, 0);
    int id = syscall(SYS_gettid);
    pthread_kill(pthread_self(), SIGUSR2);
    halt();
    assert(id == syscall(SYS_gettid) && caught == 0);
    pthread_sigmask(SIG_UNBLOCK, &all, 0);
    return 0;
}

static void *outlive_main(void *unused) {
    for (int step = 0; step < 5; step++) usleep(2000), halt(), dprintf(open("log", O_WRONLY | O_CREAT | O_APPEND, 0600), "%d", step);
    return puts("last"), NULL;
}

static void append(const char *name, const char *text) {
    FILE *file = fopen(name, "a");
    fputs(text, file), fclose(file);
}

int main(int argc, char **argv, char **environment) {
    pthread_t threads[7];
    char text[64] = "";
    CASE("echo") {
        for (char **word = argv + 2; *word; word++) puts(*word);
        for (char **word = environment; *word; word++) puts(*word);
        return puts(getcwd(0, 0)), 7;
    }
    CASE("name") {
        assert(read(open("/proc/self/exe", O_RDONLY), text, 4) == 4);
        printf("%s %s %s %s\n", argv[0], program_invocation_short_name, realpath("/proc/self/exe", 0), text + 1);
    }
    CASE("variables") for (char **name = argv + 2; *name; name++) {
        if (!strcmp(*name, "halt")) halt();
        else dprintf(1, "%s\n", getenv(*name) ?: "unset");
    }
    CASE("library") return !dlopen(argv[2], RTLD_NOW);
    CASE("secure-variable") return !secure_getenv(argv[2]);
    CASE("remove") return halt(), remove(argv[2]);
    CASE("overwrite") return halt(), !fopen(argv[2], "w");
    CASE("move") return halt(), rename(argv[2], "moved");
    CASE("clocks") {
        while (clock() < CLOCKS_PER_SEC / 20) {}
        print_clocks(), halt(), print_clocks();
    }
    CASE("ticking") {
        if (argc > 2) signal(SIGALRM, dawdle), ualarm(2000, 2000);
        for (double began = seconds(CLOCK_MONOTONIC), last = began, time; last < began + 0.2; last = time)
            assert((time = seconds(CLOCK_MONOTONIC)) >= last);
    }
    CASE("waits") {
        for (long way = 0; way < 7; way++) pthread_create(&threads[way], 0, wait_in_some_way, (void *)way);
        for (long way = 0; way < 7; way++) pthread_join(threads[way], 0);
    }
    CASE("alarm") {
        double began = seconds(CLOCK_MONOTONIC);
        signal(SIGALRM, count), ualarm(300000, 300000), pause();
        assert(caught && seconds(CLOCK_MONOTONIC) - began > 0.2);
        assert(sleep(1000) && caught > 1);
    }
    CASE("pending-alarm") {
        sigset_t alarm, pending;
        struct itimerval timer;
        signal(SIGALRM, count), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), sigprocmask(SIG_BLOCK, &alarm, 0);
        ualarm(1000, 500000);
        do sigpending(&pending);
        while (!sigismember(&pending, SIGALRM));
        halt();
        sigprocmask(SIG_UNBLOCK, &alarm, 0), getitimer(ITIMER_REAL, &timer);
        printf("%d %ld\n", caught > 0, timer.it_interval.tv_usec);
    }
    CASE("signals") {
        int id = getpid();
        sigset_t one;
        struct sigaction action = {.sa_handler = count};
        sigfillset(&action.sa_mask), sigaction(SIGUSR1, &action, 0), signal(SIGUSR2, count), signal(SIGTERM, SIG_IGN);
        sigemptyset(&one), sigaddset(&one, SIGUSR1), sigprocmask(SIG_BLOCK, &one, 0), kill(id, SIGUSR1);
        pthread_create(&threads[1], 0, sleep_on, 0);
        pthread_create(&threads[0], 0, block_all, 0), pthread_join(threads[0], 0);
        assert(caught == 2 && id == getpid());
        raise(SIGTERM), halt(), raise(SIGUSR2), kill(id, SIGUSR1), sigprocmask(SIG_UNBLOCK, &one, 0);
        pthread_cancel(threads[1]), pthread_join(threads[1], 0);
        printf("%d\n", caught);
    }
    CASE("main-ends-first") pthread_create(&threads[0], 0, outlive_main, 0), pthread_exit(0);
    CASE("surroundings") {
        mkdir("inner", 0777), assert(!chdir("inner")), umask(077), assert(freopen("out", "w", stdout));
        char *hidden = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        strcpy(hidden, "hidden"), mprotect(hidden, 8192, PROT_NONE), puts("one"), fflush(stdout);
        FILE *errors = fopen("/dev/stderr", "w");
        halt();
        mprotect(hidden, 8192, PROT_READ), puts(hidden), append("made", "text"), fputs("said", errors);
    }
    CASE("busy") for (volatile uint64_t spins = 0;; spins++) {}
    CASE("terminal") printf("%d %d\n", isatty(1), isatty(2)), fputs("error\n", stderr), halt(), printf("%d\n", isatty(1));
    CASE("chatter") for (int line = 0; line < 100000; line++) dprintf(1 + (line % 1000 == 0), "%d\n", line);
    CASE("flood") assert(write(1, memset(malloc(5 << 20), 'x', 5 << 20), 5 << 20) == 5 << 20);
    CASE("stdin") for (setvbuf(stdin, 0, _IONBF, 0); fgets(text, sizeof text, stdin); halt()) fputs(text, stdout);
    CASE("entropy") for (int step = 0; step < 20; step++) {
        unsigned number;
        assert(!getentropy(&number, sizeof number));
        sprintf(text, "%u\n", number), append("log", text), fputs(text, stdout), fflush(stdout), halt();
    }
    CASE("reader") assert(fgets(text, sizeof text, fopen("input", "r"))), close(3), halt(), puts(text);
    CASE("mapper") {
        char *input = mmap(0, 32 << 20, PROT_READ, MAP_PRIVATE, open("input", O_RDONLY), 0);
        close(3), halt(), printf("%c\n", input[30 << 20]);
    }
    CASE("writer") {
        FILE *stream = fopen("stream", "w");
        append("log", "one\n"), fputs("one\n", stream), fflush(stream), halt();
        append("log", "two\n"), mkdir("folder", 0777), append("folder/frame", "two\n"), halt();
    }
    CASE("long-write") {
        int file = creat("large", 0600);
        append("log", "one\n"), halt(), append("log", "two\n");
        return write(file, calloc(1 << 30, 1), 1 << 30) < 0;
    }
    CASE("ageing") for (int step = 0, stream = creat("stream", 0600), large = open("large", O_WRONLY);; step++) {
        static char data[1 << 16];
        sprintf(text, "frame-%06d", step), append(text, "frame"), free(memset(malloc(1 << 20), 1, 1 << 20));
        assert(write(stream, data, sizeof data) > 0 && pwrite(large, &step, 4, (step % 8) << 20) > 0);
        fclose(fopen(text, "r")), halt();
    }
    CASE("memory") {
        long size = atol(argv[2]), sum = 0;
        unsigned char *sparse = mmap(0, 1l << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        unsigned char *full = memset(malloc(size), 1, size);
        sparse[12345678] = 5;
        printf("%ld %ld\n", (long)full, (long)sparse), fflush(stdout), halt();
        for (long at = 0; at < size; at += 1024) sum += full[at];
        printf("%ld %d\n", sum, sparse[12345678]);
    }
    CASE("assert") assert(argc == 0);
    CASE("crash") return *(volatile int *)0;
    CASE("system") return system("touch made");
    CASE("popen") return !popen("touch made", "r");
    CASE("fork") return fork();
    CASE("socket") return socket(AF_INET, SOCK_STREAM, 0);
    CASE("flock") return flock(creat("file", 0600), LOCK_EX);
    CASE("lockf") return lockf(creat("file", 0600), F_LOCK, 0);
    CASE("shared") return !mmap(0, 4096, PROT_WRITE, MAP_SHARED, open("file", O_RDWR | O_CREAT, 0600), 0);
    CASE("link") return link("fifo", "made");
    CASE("fifo") return open("fifo", O_RDWR);
    CASE("driver") return !dlopen("libcuda.so.1", RTLD_NOW);
    CASE("dev-stdin") return open("/dev/stdin", O_RDONLY);
    CASE("unknown") return syscall(SYS_acct, 0);
}
