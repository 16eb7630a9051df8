"""Keeps the traffic with a Prefect server on this machine away from HTTP proxies."""

import ipaddress
import os
from urllib.request import getproxies


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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
