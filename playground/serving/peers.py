"""Whether a connection on loopback comes from a program that the server's own user is using."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil

Address = tuple[str, int]

# These connect on behalf of others, whoever runs them. Some listen nowhere, so only their names tell.
_FORWARDERS = re.compile(
    r"(nginx|openresty|caddy|haproxy|traefik|envoy|apache2?|httpd|lighttpd|varnishd|squid|tinyproxy|stunnel\d*"
    r"|socat|nc|ncat|netcat|nc\..*|redir|rinetd|xinetd|systemd.*|ssh|sshd.*|autossh|dropbear|ngrok|cloudflared"
    r"|frpc.*|tailscaled?|bore|chisel|rathole|zrok|tor|kubectl|containerd.*|docker.*|com\.docker.*|vpnkit|podman"
    r"|rootless.*|slirp4netns|pasta.*|gvproxy|qemu.*|vbox.*|init|relay.*|wslhost|wslrelay)(\.exe)?",
    re.IGNORECASE,
)
_PROGRAMS_KEPT = 8


class OwnConnections:
    def __init__(self) -> None:
        self._user = psutil.Process().username()
        # Looking through all processes is slow, and the next connection mostly comes from the same one.
        self._recent: deque[psutil.Process] = deque(maxlen=_PROGRAMS_KEPT)

    def has(self, client: Address, server: Address) -> bool:
        """False too where the system cannot tell."""
        process = self._holder_of(client, server)
        if process is None:
            return False
        try:
            return process.pid == os.getpid() or not self._forwards_for_others(process)
        except psutil.Error:
            return False

    def _holder_of(self, near: Address, far: Address) -> psutil.Process | None:
        for process in self._own_processes():
            with suppress(psutil.Error):
                if any((one.laddr, one.raddr) == (near, far) for one in _connections(process)):
                    if process not in list(self._recent):
                        self._recent.appendleft(process)
                    return process
        return None

    def _own_processes(self) -> Iterator[psutil.Process]:
        def candidates() -> Iterator[psutil.Process]:
            yield from list(self._recent)
            yield from reversed(list(psutil.process_iter()))  # the newest first

        for process in candidates():
            with suppress(psutil.Error):
                if process.username() != self._user:
                    continue
                yield process

    def _forwards_for_others(self, process: psutil.Process) -> bool:
        """A program of any name does so if another user or machine is connected to it."""
        if _FORWARDERS.fullmatch(process.name()):
            return True
        connections = _connections(process)
        listening = {one.laddr[1] for one in connections if one.status == psutil.CONN_LISTEN}
        accepted = (one for one in connections if one.raddr and one.laddr[1] in listening)
        return any(self._holder_of(one.raddr, one.laddr) is None for one in accepted)


def _connections(process: psutil.Process) -> list[Any]:
    """A socket for both families writes an IPv4 address as ::ffff:127.0.0.1."""

    def plain(address: Any) -> Any:
        return address and (address.ip.removeprefix("::ffff:"), address.port)

    return [
        one._replace(laddr=plain(one.laddr), raddr=plain(one.raddr)) for one in process.net_connections("tcp")
    ]
