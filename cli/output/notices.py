"""The log of a command that draws no progress bar."""

import logging


def show_notices(with_times: bool = False) -> None:
    """On standard error."""
    handler, log = logging.StreamHandler(), logging.getLogger("slicewise")
    if with_times:
        handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
