"""A program that imports packages once, and then turns a fork of itself into each Python that is asked for.

Its arguments are a socket's descriptor and the packages. For each process, that socket brings a channel and
the three standard streams. The channel brings the request, and takes back the pid and then the exit status.

It imports nothing from the tests, so that its processes see only what a user's would.
"""

import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
from contextlib import suppress

# These bring in Django, pytest and Flask. Few processes need them, and each pool reads its whole heap.
LEFT_OUT = ("__main__", "contrib", "testing", "web")


def preload(name):
    module = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if found.name not in LEFT_OUT:
            preload(f"{name}.{found.name}")


def serve(control):
    """Returns only in a new process, with its request."""
    signal.signal(signal.SIGCHLD, reap)
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return fork_and_watch(*descriptors)
        close(descriptors)
    os._exit(0)


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_and_watch(channel, *streams):
    """Only a parent learns an exit status, so each process gets one that does nothing else."""
    with open(channel, closefd=False) as requests:
        request = json.loads(requests.readline())
    if (pid := os.fork()) == 0:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        close([channel, *streams])
        return request
    try:
        close(streams)
        os.write(channel, b"%d\n" % pid)
        os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def become(arguments, directory, environment, constants):
    """Do what `python ARGUMENTS` would, up to and including the interpreter's own exit."""
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        reopen(number, name)
    for name, value in constants.items():
        set_constant(name, value)
    sys.orig_argv = [sys.executable, *arguments]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, os.path.realpath(directory))
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.split(os.path.realpath(sys.argv[0]))[0])
        runpy.run_path(sys.argv[0], run_name="__main__")


def reopen(number, name):
    """A stream remembers what kind of file it was opened on."""
    old = getattr(sys, name)
    buffering = 0 if number and old.write_through else -1
    new = io.TextIOWrapper(
        open(number, "wb" if number else "rb", buffering, closefd=False),  # noqa: SIM115
        old.encoding,
        old.errors,
        newline="\n",
        line_buffering=old.line_buffering or os.isatty(number),
        write_through=old.write_through,
    )
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def set_constant(path, value):
    """Also the copies that `from module import NAME` has made. A name that does not exist is an error."""
    module_name, _, name = path.rpartition(".")
    home = importlib.import_module(module_name)
    real = getattr(home, name)
    package = module_name.partition(".")[0]
    others = [module for key, module in sys.modules.items() if key.partition(".")[0] == package]
    for module in [home] if name.startswith("_") else others:
        if vars(module).get(name) is real:
            setattr(module, name, value)


if __name__ == "__main__":
    for package in sys.argv[2:]:
        preload(package)
    gc.collect()
    gc.freeze()  # or each process would copy every page at its first collection
    become(**serve(socket.socket(fileno=int(sys.argv[1]))))
