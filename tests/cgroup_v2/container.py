"""A cgroup that is set up as Kubernetes sets up a container's."""

import subprocess
from contextlib import suppress
from pathlib import Path

from support.waiting import until

MB = 2**20
# As in a container, the process sees its own cgroup at the mount and none above it.
ENTER = """
    echo $$ >"$0/cgroup.procs" && exec unshare --cgroup --mount sh -c '
        umount /sys/fs/cgroup && mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup && exec "$@"' - "$@"
"""


class Container:
    def __init__(self, site, name, *, megabytes=None, cores=None):
        self._site = site
        self._folder = Path("/sys/fs/cgroup", name)
        self._folder.mkdir()
        self._write("memory.oom.group", 1)
        self._write("memory.max", megabytes * MB if megabytes else "max")
        self._write("cpu.max", f"{int(cores * 100_000) if cores else 'max'} 100000")
        self._wrapper = ("sh", "-c", ENTER, str(self._folder))

    def run(self, *command, **options):
        subprocess.run([*self._wrapper, *command], check=True, **options)

    def pool(self, workers, *args, **settings):
        """As `Site.pool`, with the patience that this slow kernel needs."""
        settings = {"worker_sleep": 0.3} | settings
        pool = self._site.start(
            "work", f"--workers={workers}", *args, metrics=True, wrapper=self._wrapper, **settings
        )

        def is_ready():
            assert pool.process.poll() is None, "the pool has exited"
            return pool.status("/readyz") == 200 and len(pool.family()) > workers + 1

        until(is_ready, pause=0.3)
        return pool

    def figure(self, file, name):
        return int(dict(map(str.split, (self._folder / file).read_text().splitlines()))[name])

    @property
    def used(self):
        return int((self._folder / "memory.current").read_text())

    @property
    def killed_by_kernel(self):
        return self.figure("memory.events", "oom_kill")

    @property
    def is_empty(self):
        return not self.figure("cgroup.events", "populated")

    def kill(self):
        self._write("cgroup.kill", 1)
        until(lambda: self.is_empty)

    def remove(self):
        self.kill()
        self._folder.rmdir()

    def _write(self, file, value):
        (self._folder / file).write_text(str(value))


def metric(pool, name, **labels):
    """A pool that is throttled, or on a busy machine, may not answer the first request in time."""

    def ask():
        with suppress(TimeoutError):
            return [pool.metric(name, **labels)]

    return until(ask)[0]
