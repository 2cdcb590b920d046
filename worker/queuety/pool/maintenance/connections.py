"""Counting a pod's connections to the database server, so that the operator can tell them from the app's."""

import os

import psutil


def in_pod(port: int) -> int:
    """All that its processes have to where this one is connected, its jobs' own among them.

    Too few is the safe error: the operator then takes the rest for the app's.
    """
    try:
        found = psutil.net_connections("tcp")
    except (OSError, psutil.Error):
        return 0
    ours = [each for each in found if each.pid and each.raddr and each.status == psutil.CONN_ESTABLISHED]
    servers = {each.raddr for each in ours if each.pid == os.getpid() and each.raddr[1:] == (port,)}
    return sum(each.raddr in servers for each in ours)
