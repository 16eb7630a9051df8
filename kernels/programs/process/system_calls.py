"""Which system calls pass, which are trapped, and which symbols show beforehand that a program will be refused."""

import errno
import re
import struct
from collections.abc import Iterable

from .native.layout import CONTROL_ADDRESS, LOADER_ADDRESS, SYS_GETENV


class CannotResume(Exception):
    """The program does something that no image could hold. The message completes "The program ..."."""


def _numbered(table: str) -> dict[str, int]:
    return {name: int(number) for name, number in (entry.split("=") for entry in table.split())}


# Numbers are those of x86-64. These change nothing, or only what an image holds, or only the speed.
_HARMLESS = _numbered(
    """
    sched_yield=24 rt_sigreturn=15 munmap=11 mprotect=10 mremap=25 close=3 lseek=8 fstat=5
    newfstatat=262 stat=4 lstat=6 statx=332 statfs=137 fstatfs=138 access=21 faccessat=269 faccessat2=439
    getdents=78 getdents64=217 getcwd=79 chdir=80 fchdir=81 umask=95 dup2=33 dup3=292 close_range=436 fsync=74
    fdatasync=75 sync=162 syncfs=306 sync_file_range=277 fadvise64=221 readahead=187 pread64=17 preadv=295
    getxattr=191 lgetxattr=192 fgetxattr=193 msync=26 mincore=27 mlock=149 munlock=150 mlockall=151
    munlockall=152 mbind=237 get_mempolicy=239 set_mempolicy=238 memfd_create=319 sigaltstack=131
    rt_sigpending=127 alarm=37 getitimer=36 setitimer=38 restart_syscall=219 clock_getres=229 getrandom=318
    getcpu=309 uname=63 sysinfo=99 getrlimit=97 setrlimit=160 getuid=102 geteuid=107 getgid=104 getegid=108
    getresuid=118 getresgid=120 getgroups=115 getpgrp=111 getpriority=140 sched_get_priority_max=146
    sched_get_priority_min=147 exit_group=231 getpgid=121 getsid=124 listxattr=194 llistxattr=195 flistxattr=196
    mlock2=325 move_pages=279 sched_rr_get_interval=148
    """
)
# libc and libstdc++ do without these, by calls that can be seen.
_ABSENT = _numbered(
    """
    clone3=435 rseq=334 set_robust_list=273 membarrier=324 sendfile=40 copy_file_range=326 openat2=437
    fchmodat2=452 mseal=462
    """
)
NUMBERS = _HARMLESS | _numbered(
    """
    read=0 readv=19 write=1 writev=20 pwrite64=18 pwritev=296 dup=32 fcntl=72 ioctl=16 mmap=9 futex=202
    open=2 openat=257 creat=85 truncate=76 ftruncate=77 fallocate=285 unlink=87 unlinkat=263 rmdir=84 mkdir=83
    mkdirat=258 rename=82 renameat=264 renameat2=316 link=86 linkat=265 symlink=88 symlinkat=266 readlink=89
    readlinkat=267 chmod=90 fchmod=91 fchmodat=268 utimensat=280 kill=62 tgkill=234 prctl=157 arch_prctl=158
    setpriority=141 seccomp=317 rt_sigaction=13 clock_gettime=228 getrusage=98 gettid=186 clone=56 fork=57
    vfork=58 execve=59 wait4=61 pipe=22 pipe2=293 socket=41 socketpair=53 flock=73 eventfd2=290
    epoll_create1=291 timer_create=222 timerfd_create=283 signalfd4=289 inotify_init1=294 shmget=29 semget=64
    msgget=68 mknodat=259 io_setup=206 io_uring_setup=425 ptrace=101 chown=92 fchown=93 madvise=28
    """
)
NAMES = {number: name for name, number in NUMBERS.items()} | {SYS_GETENV: "getenv"}

_SYMBOLS = {
    "starts another process": r"v?fork|_Fork|forkpty|daemon|system|popen|exec[lv]p?e?|posix_spawnp?",
    "uses a socket": r"socket|socketpair|connect|bind|listen|accept4?|getaddrinfo|gethostbyname",
    "uses a pipe": r"pipe2?|mkfifo",
    "uses MPI": r"P?MPI_\w+|ompi_\w+",
    "shares memory with other processes": r"shm_open|shmget|sem_open|semget|mq_open|msgget",
    "locks a file": r"flock|lockf(64)?",
    "uses a timer, event or lock that Linux keeps": r"timer_create|timerfd_create|eventfd|signalfd|epoll_create1?"
    r"|inotify_init1?|pthread_mutexattr_setrobust",
}


def refused_symbols(names: Iterable[str]) -> dict[str, str]:
    """Of a program's imported symbols, those that cannot be resumed, each with words that complete "it ..."."""
    plain = sorted({name.partition("@")[0] for name in names})
    return {name: what for name in plain for what, pattern in _SYMBOLS.items() if re.fullmatch(pattern, name)}


# Classic BPF over `struct seccomp_data`.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN, _AND = 0x20, 0x15, 0x35, 0x45, 0x06, 0x54
_NUMBER, _ARCHITECTURE, _CALLER, _ARGUMENTS = 0, 4, 8, 16
_ALLOW, _TRAP, _FAIL, _KILL = 0x7FFF0000, 0x30000, 0x50000, 0x80000000
_X86_64 = 0xC000003E


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _when(test: int, value: int, *steps: bytes) -> bytes:
    body = b"".join(steps)
    return _step(test, value, 0, len(body) // 8) + body


def _argument(index: int, is_high_half: bool = False) -> bytes:
    return _step(_LOAD, _ARGUMENTS + 8 * index + 4 * is_high_half)


def seccomp_filter(traps_stdin: bool, vdso: range) -> bytes:
    """Passes what is harmless and what the loader and the vDSO call, and traps the rest."""
    allow, trap = _step(_RETURN, _ALLOW), _step(_RETURN, _TRAP)

    def call(name: str, *steps: bytes) -> bytes:
        return _when(_IF_EQUAL, NUMBERS[name], *steps, trap)

    def allow_if(*values: int) -> bytes:
        return b"".join(_when(_IF_EQUAL, value, allow) for value in values)

    def allow_from(code: range) -> bytes:
        high, low = divmod(code.start, 2**32)
        below_end = _step(_IF_AT_LEAST, min(low + len(code), 2**32 - 1), 1, 0)
        within = _step(_LOAD, _CALLER) + _when(_IF_AT_LEAST, low, below_end, allow)
        return _step(_LOAD, _CALLER + 4) + _when(_IF_EQUAL, high, within)

    shared, anonymous, guard = 0x1, 0x20, 102
    futex_command, wait, wait_bitset, wakes = 0x7F, 0, 9, (1, 3, 4, 5, 10)
    copying_and_flags, thread_pointer = (0, 1, 2, 3, 4, 1030), (0x1002, 0x1003)
    without_timeout = _argument(3) + _when(_IF_EQUAL, 0, _argument(3, True), allow_if(0)) + trap
    on_stdin = _argument(0) + _when(_IF_EQUAL, 0, trap) if traps_stdin else b""
    steps = [
        _step(_LOAD, _ARCHITECTURE) + _step(_IF_EQUAL, _X86_64, 1, 0) + _step(_RETURN, _KILL),
        _step(_LOAD, _NUMBER) + allow_if(*_HARMLESS.values()),
        allow_from(range(LOADER_ADDRESS, CONTROL_ADDRESS)) + allow_from(vdso),
        _step(_LOAD, _NUMBER),
        call(
            "futex",
            _argument(1) + _step(_AND, futex_command),
            allow_if(*wakes),
            _when(_IF_EQUAL, wait, without_timeout) + _when(_IF_EQUAL, wait_bitset, without_timeout),
        ),
        call("mmap", _argument(3), _when(_IF_ANY_BIT, shared, trap), _when(_IF_ANY_BIT, anonymous, allow)),
        *(call(name, on_stdin, allow) for name in ("read", "readv", "dup")),
        call("fcntl", _argument(1), allow_if(*copying_and_flags)),
        # Guard pages would show in no list of mappings. libc then uses mprotect.
        call("madvise", _argument(2), _when(_IF_EQUAL, guard, _step(_RETURN, _FAIL | errno.EINVAL)), allow),
        call("arch_prctl", _argument(0), allow_if(*thread_pointer)),
        *(_when(_IF_EQUAL, number, _step(_RETURN, _FAIL | errno.ENOSYS)) for number in _ABSENT.values()),
        trap,
    ]
    return b"".join(steps)
