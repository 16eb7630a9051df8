"""The addresses of a Prefect server on this machine: which it answers to, and reaching them without a proxy."""

import ipaddress
import os
import re
from dataclasses import dataclass
from urllib.request import getproxies

LOOPBACK = "127.0.0.1"
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d*)?")


@dataclass(frozen=True)
class Binding:
    """Where a server's process listens."""

    host: str
    port: int
    names: tuple[str, ...] = ()  # What clients may call it, besides its addresses and localhost.
    descriptor: int | None = None  # An inherited socket that listens there already.

    @property
    def origin(self) -> str:
        """As this machine reaches it."""
        # To a client, localhost may first mean ::1, where another user could listen.
        nearest = {"": LOOPBACK, "0.0.0.0": LOOPBACK, "localhost": LOOPBACK, "::": "::1"}
        host = nearest.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def answers_to(self, host_header: str) -> bool:
        """At any port, since a tunnel may change that."""
        if not (found := _HOST_HEADER.fullmatch(host_header.lower())):
            return False
        name = found[1] or found[2]
        if is_loopback(name) or name in map(str.lower, self.names):
            return True
        return _is_address(name) and not is_loopback(self.host)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if _is_address(host) else host == "localhost"


def bypass_proxies(host: str) -> None:
    """Through the environment, since Prefect makes clients of its own, in other threads and as late as at exit."""
    proxies = getproxies()
    exempt = [one for one in proxies.pop("no", "").split(",") if one]
    if not proxies.keys() & {"http", "https", "all", "ws", "socks"} or {host, "*"} & set(exempt):
        return
    # Once any of these variables is set, Python no longer reads the settings of Windows or macOS.
    for scheme, address in proxies.items():
        os.environ.setdefault(f"{scheme}_proxy", address)
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join([*exempt, host])
