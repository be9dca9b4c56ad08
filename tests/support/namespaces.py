"""Hosts in network namespaces of our own, on a bridge that leads nowhere else."""

import contextlib
import ctypes
import os
import shutil
import socket
import subprocess

_CLONE_NEWNET = 0x40000000
_CUT_OFF = """table inet partition {
    chain in { type filter hook input priority 0; policy drop; }
    chain out { type filter hook output priority 0; policy drop; }
}"""


def why_unavailable():
    if not (shutil.which("ip") and shutil.which("nft")):
        return "needs iproute2 and nftables"
    trial = subprocess.run(
        ["unshare", "--net", "--mount", "nft", "add", "table", "inet", "t"], capture_output=True
    )
    return "needs the privilege to make network namespaces" if trial.returncode else None


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)


class Host:
    def __init__(self, name, address):
        self.name, self.address, self.prefix = name, address, ("ip", "netns", "exec", name)

    def cut_off(self):
        """Drop its packets, with no reset to tell anyone."""
        subprocess.run([*self.prefix, "nft", "-f", "-"], input=_CUT_OFF, text=True, check=True)

    def reconnect(self):
        subprocess.run([*self.prefix, "nft", "delete", "table", "inet", "partition"], check=True)

    def socket(self, info):
        """For aiohttp's `socket_factory`: a socket stays in the namespace where it was made."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.name}") as other:
            assert setns(other.fileno(), _CLONE_NEWNET) == 0
            try:
                return socket.socket(*info[:3])
            finally:
                assert setns(own.fileno(), _CLONE_NEWNET) == 0


class Network(contextlib.ExitStack):
    def __enter__(self):
        self._hosts, self._switch = 0, self._namespace("switch")
        _ip(f"-n {self._switch} link add bridge0 up type bridge")
        return self

    def _namespace(self, label):
        name = f"thinkrelay-{os.getpid()}-{label}"
        _ip(f"netns add {name}")
        self.callback(_ip, f"netns delete {name}")
        return name

    def add_host(self):
        self._hosts += 1
        host, port = Host(self._namespace(self._hosts), f"198.18.0.{self._hosts}"), f"port{self._hosts}"
        _ip(f"-n {self._switch} link add {port} type veth peer name eth0 netns {host.name}")
        _ip(f"-n {self._switch} link set {port} master bridge0 up")
        _ip(f"-n {host.name} address add {host.address}/24 dev eth0")
        for device in ("eth0", "lo"):
            _ip(f"-n {host.name} link set {device} up")
        return host
