"""Behaviour that depends on the operating system: adapters, media types and SIGHUP."""

import mimetypes
import os
import shutil
import signal
import socket
from types import SimpleNamespace

import psutil
import pytest
from fastapi.testclient import TestClient

from kithrec.errors import KithrecError
from kithrec.server import network
from kithrec.server.app import create_app
from kithrec.server.settings import Settings
from tests.servers import Server

#: Synthetic routing tables whose default route uses the adapter en0, at 10.0.0.7.
ROUTE_TABLES = {
    "linux": "Iface Destination Gateway Flags RefCnt Use Metric Mask\n"
    "en0 00000000 0100000A 0003 0 0 600 00000000\neth1 0038A8C0 00000000 0001 0 0 0 00FFFFFF\n",
    "macos": "Destination Gateway Flags Netif\ndefault 10.0.0.1 UGScg en0\n"
    "192.168.56 link#9 UC eth1\n",
    "windows": "Active Routes:\n  0.0.0.0  0.0.0.0  10.0.0.1  10.0.0.7  35\n\n"
    "  192.168.56.0  255.255.255.0  On-link  192.168.56.1  281\n",
}


def patch_adapters(monkeypatch, addresses):
    entries = {
        name: [SimpleNamespace(family=socket.AF_INET, address=address)]
        for name, address in addresses.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    stats = dict.fromkeys(addresses, SimpleNamespace(isup=True))
    monkeypatch.setattr(psutil, "net_if_stats", lambda: stats)


@pytest.mark.parametrize("system", ROUTE_TABLES)
def test_address_on_the_default_route_is_first(system, monkeypatch, tmp_path):
    monkeypatch.setattr(network, "LINUX_ROUTE_TABLE", tmp_path / "route")
    monkeypatch.setattr(network.subprocess, "check_output", lambda *_, **__: ROUTE_TABLES[system])
    if system == "linux":
        (tmp_path / "route").write_text(ROUTE_TABLES[system])
    patch_adapters(monkeypatch, {"eth1": "192.168.56.1", "en0": "10.0.0.7", "en1": "203.0.113.5"})
    assert network.list_lan_addresses() == ["10.0.0.7", "192.168.56.1"]


@pytest.mark.parametrize(
    "name",
    ["VirtualBox Host-Only Network", "VMware Network Adapter VMnet8", "bridge100", "podman0"],
)
def test_virtual_adapters_and_tunnels_are_skipped(name, monkeypatch):
    monkeypatch.setattr(network, "_read_default_route_fields", lambda: {"utun3"})
    patch_adapters(monkeypatch, {name: "192.168.0.1", "utun3": "192.168.0.2", "Wi-Fi": "10.0.0.7"})
    assert network.list_lan_addresses() == ["10.0.0.7"]
    patch_adapters(monkeypatch, {name: "192.168.0.1"})
    with pytest.raises(KithrecError, match="no local network"):
        network.list_lan_addresses()


def test_media_types_do_not_depend_on_the_system_registry(demo_directory):
    for extension in (".js", ".css", ".svg", ".html"):
        mimetypes.add_type("text/plain", extension)
    app = create_app(Settings(str(demo_directory / "town.kith")))
    expected = {"/static/page.js": "javascript", "/static/page.css": "css", "/": "html"}
    with TestClient(app, "http://localhost") as client:
        for path, subtype in expected.items():
            assert client.get(path).headers["content-type"].startswith(f"text/{subtype}")
    assert mimetypes.guess_file_type("icon.svg")[0] == "image/svg+xml"


@pytest.mark.parametrize("worker_count", [1, 2])
def test_sighup_stops_the_server_and_removes_its_model_copy(demo_directory, tmp_path, worker_count):
    path = shutil.copy(demo_directory / "town.kith", tmp_path)
    options = ("--store", tmp_path / "events.db", "--workers", worker_count)
    inherited_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with Server("serve", path, *options) as server:
            assert list(server.directory.glob("kithrec-*"))
            os.killpg(server.process.pid, signal.SIGHUP)
            server.process.wait(60)
            assert not list(server.directory.glob("kithrec-*"))
    finally:
        signal.signal(signal.SIGHUP, inherited_handler)


def test_ignored_sighup_stays_ignored(demo_directory):
    inherited_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As under nohup.
    try:
        with Server("serve", demo_directory / "town.kith") as server:
            with open(f"/proc/{server.process.pid}/status") as status:  # noqa: PTH123
                [mask] = [line.split()[1] for line in status if line.startswith("SigIgn")]
            assert int(mask, 16) >> (signal.SIGHUP - 1) & 1
    finally:
        signal.signal(signal.SIGHUP, inherited_handler)
