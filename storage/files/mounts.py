"""Network file systems that are mounted so that one machine's file locks are hidden from the others."""

from pathlib import Path

import psutil

from .base import Address

# From nfs(5), mount.lustre(8) and mount.cifs(8).
LOCAL_LOCKS = {
    "nolock",
    "local_lock=all",
    "local_lock=flock",
    "local_lock=posix",
    "localflock",
    "noflock",
    "nobrl",
}


def local_lock_option(store: Address) -> str:
    """The option of the store's mount with which two machines would overwrite each other's commits, if any."""
    if not isinstance(store, Path):
        return ""
    holding = [
        one for one in psutil.disk_partitions(all=True) if store.resolve().is_relative_to(one.mountpoint)
    ]
    innermost = sorted(holding, key=lambda one: len(one.mountpoint))[-1:]
    return min(
        (option for one in innermost for option in one.opts.split(",") if option in LOCAL_LOCKS), default=""
    )
