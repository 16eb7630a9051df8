"""Shows Slicewise's log while a command runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def showing_notices(with_times: bool = False, handler: logging.Handler | None = None) -> Iterator[None]:
    """On standard error, unless a handler is given."""
    handler, log = handler or logging.StreamHandler(), logging.getLogger("slicewise")
    if with_times:
        handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
