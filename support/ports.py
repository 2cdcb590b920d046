"""TCP ports for the servers that a run starts."""

import socket

LOOPBACK = "127.0.0.1"


def free_port(host: str = LOOPBACK) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int, host: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
