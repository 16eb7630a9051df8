"""Standard output and error, made safe for any text and for a reader that goes away."""

import errno
import io
import logging
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, TextIO

# All that a terminal would obey but for line ends and tabs, and the marks that reverse the text after them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
# A closed pipe gives EINVAL on Windows, and a closed terminal gives EIO.
_READER_GONE = (errno.EPIPE, errno.EINVAL, errno.EIO)
LOG_BYTES, OLD_LOGS = 10**7, 3


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


@contextmanager
def safe_streams(only_prints: bool) -> Iterator[None]:
    """When its reader goes, a command that `only_prints` ends. Any other goes on to find its exit status."""
    log = logging.getLogger("slicewise")
    with ExitStack() as stack:
        # For a stream that was closed at the start.
        nowhere = stack.enter_context(Path(os.devnull).open("w"))
        errors = stack.enter_context(redirect_stderr(_Escaping(sys.stderr or nowhere)))
        stack.callback(errors.finish)
        output = stack.enter_context(redirect_stdout(_Output(sys.stdout or nowhere, only_prints)))
        stack.callback(output.finish)
        log.addFilter(_escape_record)  # The log reaches a terminal through Rich.
        stack.callback(log.removeFilter, _escape_record)
        yield


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


def _is_regular_file(stream: TextIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


class RotatingLog(io.TextIOBase):
    """A stream into a file that never grows past a limit."""

    def __init__(self, file: Path) -> None:
        self._handler = RotatingFileHandler(
            file, "a", LOG_BYTES, OLD_LOGS, "utf-8", errors="backslashreplace"
        )
        self._handler.terminator = ""
        self._handler.handleError = lambda record: None  # It would write to this very stream.

    def write(self, text: str) -> int:
        self._handler.handle(logging.makeLogRecord({"msg": printable(text)}))
        return len(text)

    def close(self) -> None:
        self._handler.close()


class _Escaping:
    """Writes control characters, and those that the encoding lacks, as Python's escapes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.rich_proxied_file = stream  # Rich then writes its own colours and cursor movements directly.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        except OSError as error:
            self._failed(error)
        return len(text)

    def write_bytes(self, data: bytes) -> None:
        """As they are, unless a terminal would get them."""
        if self._stream.isatty():
            self.write(data.decode(errors="backslashreplace"))
            return
        self.flush()
        try:
            self._stream.buffer.write(data)
        except OSError as error:
            self._failed(error)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._failed(error)

    def finish(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._discard()

    def _failed(self, error: OSError) -> None:
        """A notice that cannot be written must not end a campaign. A full disk may have room for the next."""

    def _discard(self) -> None:
        """Python flushes again as it exits, and would change the exit status if that failed."""
        with suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())


class _Output(_Escaping):
    def __init__(self, stream: TextIO, only_prints: bool) -> None:
        super().__init__(stream)
        self._only_prints, self._is_file = only_prints, _is_regular_file(stream)

    def _failed(self, error: OSError) -> None:
        self._discard()
        if self._is_file or error.errno not in _READER_GONE:
            raise error
        if self._only_prints:
            sys.exit(0)
