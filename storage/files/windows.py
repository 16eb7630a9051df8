"""Windows refuses to replace, delete or open a file while another process has it open in certain ways.

Our own readers never hold up a writer. Zarr's, a virus scanner or an indexer may, for a moment.
"""

import msvcrt
import os
import re
import sys
from pathlib import Path

assert sys.platform == "win32"

import pywintypes
import win32file
from tenacity import retry, retry_if_exception, stop_after_delay, wait_random_exponential

PATIENCE_SECONDS = 10
IN_USE = (5, 32, 33)  # Access is denied, a sharing violation, and a lock violation.
SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE


def is_in_use(error: BaseException) -> bool:
    from_tensorstore = re.search(r"os_error_code='(\d+)'", str(error))
    return (int(from_tensorstore[1]) if from_tensorstore else getattr(error, "winerror", None)) in IN_USE


patiently = retry(
    retry=retry_if_exception(is_in_use),
    wait=wait_random_exponential(0.002, 0.2),
    stop=stop_after_delay(PATIENCE_SECONDS),
    reraise=True,
)
unlink = patiently(Path.unlink)


@patiently
def read_bytes(file: Path) -> bytes:
    """Python's own `open` would not let the file be replaced meanwhile."""
    try:
        handle = win32file.CreateFile(
            str(file), win32file.GENERIC_READ, SHARE_ALL, None, win32file.OPEN_EXISTING, 0, None
        )
    except pywintypes.error as error:
        raise OSError(None, error.strerror, str(file), error.winerror) from None
    with os.fdopen(msvcrt.open_osfhandle(handle.Detach(), os.O_RDONLY), "rb") as opened:
        return opened.read()
