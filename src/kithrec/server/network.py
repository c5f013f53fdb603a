"""Find this machine's addresses on the local network."""

import ipaddress
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from kithrec.errors import KithrecError

LINUX_ROUTE_TABLE = Path("/proc/net/route")
#: The start of a default route in the output of `netstat -rn`, on macOS and on Windows.
_DEFAULT_ROUTE = ("default ", "0.0.0.0 ")
#: In descending order of the probability that a home network uses the range.
_PRIVATE_NETWORKS = [*map(ipaddress.ip_network, ("192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12"))]
#: A VPN may hold the default route, but no phone on the Wi-Fi can reach it.
_TUNNEL_PREFIXES = ("tun", "utun", "wg", "ppp", "ipsec")
#: Adapters of containers and virtual machines, which count only if they hold the default route.
_VIRTUAL_PREFIXES = (
    *("docker", "podman", "br-", "bridge", "virbr", "vethernet"),
    *("vboxnet", "virtualbox", "vmnet", "vmware"),
)


def list_lan_addresses() -> list[str]:
    """Return at least one IPv4 address, starting with those on the default route.

    Only private addresses qualify, so that a server is never exposed to the internet.
    """
    route_fields = _read_default_route_fields()
    active_adapters = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    candidates = [
        (not is_default, rank, ipaddress.ip_address(entry.address))
        for name, entries in psutil.net_if_addrs().items()
        if name in active_adapters and not name.lower().startswith(_TUNNEL_PREFIXES)
        for entry in entries
        if entry.family == socket.AF_INET
        if (is_default := not route_fields.isdisjoint([name, entry.address]))
        or not name.lower().startswith(_VIRTUAL_PREFIXES)
        for rank, network in enumerate(_PRIVATE_NETWORKS)
        if ipaddress.ip_address(entry.address) in network
    ]
    if not candidates:
        raise KithrecError(
            "This computer is on no local network. Join the Wi-Fi that the phones are on, or give "
            "its address with `address`."
        )
    return [str(address) for *_, address in sorted(candidates)]


def _read_default_route_fields() -> set[str]:
    """Return the fields of the routing table's default routes, or nothing if it is unreadable.

    They include the adapter's name on Linux and macOS, and its address on Windows.
    """
    with suppress(OSError, subprocess.SubprocessError):
        if LINUX_ROUTE_TABLE.exists():
            routes = map(str.split, LINUX_ROUTE_TABLE.read_text(errors="replace").splitlines())
            return {route[0] for route in routes if route[1:2] == route[7:8] == ["00000000"]}
        table = subprocess.check_output(["netstat", "-rn"], errors="replace", timeout=5)
        lines = [line for line in table.splitlines() if line.lstrip().startswith(_DEFAULT_ROUTE)]
        return {field for line in lines for field in line.split()}
    return set()
