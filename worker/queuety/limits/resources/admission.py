"""Admission by what this worker and its container have left: memory and time."""

import time
from collections.abc import Container, Mapping

from queuety.limits import decisions
from queuety.limits.decisions import Fit, Room, TimeBox
from queuety.limits.resources.memory import ProcessMemory, Reading, SystemMemory
from queuety.models import Profile, Reason
from queuety.pool.shared_state.pool import SharedState
from queuety.pool.shared_state.workers import Status, WorkerState
from queuety.settings import MB, Settings

# For this long a worker's first job with no profile is expected to take all of WORKER_MAX_MEMORY.
_UNPROFILED_SECONDS = 5
# While half of the memory is free, a reading of it serves for this long.
_READING_SECONDS = 0.02


class ResourceAdmission:
    def __init__(
        self,
        settings: Settings,
        shared: SharedState,
        worker: WorkerState,
        process: ProcessMemory,
        *,
        recycles: bool,
        time_box: TimeBox | None,
        long_jobs: Container[int] = (),
    ) -> None:
        self._long_jobs = long_jobs
        self._settings = settings
        self._shared = shared
        self._worker = worker
        self._process = process
        self._recycles = recycles
        self._time_box = time_box
        self._system = SystemMemory()
        self._reading: Reading | None = None
        self._read_at = 0.0
        self._short_since: float | None = None
        self._ran_short = False
        self.begin({}, 1)

    def begin(self, running: Mapping[int, int], wanted: int) -> None:
        """Begin a fetch of `wanted` jobs. `running` counts the busy slots by the number of their job."""
        if not self._ran_short:
            self._short_since = None
        self._ran_short = False
        self._first_in_line: Fit | None = None
        self._wanted = wanted
        self._cleared = 0  # reserved and found to fit, and not yet given to a job
        self._busy = sum(running.values())
        self._has_unprofiled = any(self._shared.profile(job) is None for job in running)
        self._reserved = sum(self._peak(self._shared.profile(job)) * count for job, count in running.items())
        self.end()

    def refusal(self, job: int) -> Reason | None:
        """Why one more of this job may not start here now. If it may, its memory is reserved until `end`."""
        if reason := self.refusal_by_worker(job):
            return reason
        is_watched = self._settings.resource_admission and self._settings.watches_system_memory
        return Reason.SYSTEM_MEMORY if is_watched and not self._clear(self._shared.profile(job)) else None

    def refusal_by_worker(self, job: int) -> Reason | None:
        """The reasons that also hold for a job which takes the place of another. It reserves nothing."""
        if job in self._long_jobs:
            # Shown before the flag is read, so that the protection never ends unnoticed.
            self._worker.claims_long_job, self._shared.flags.met_long_job_at = True, time.monotonic()
            if not self._shared.flags.protected:
                return Reason.PROTECTION
        if not self._settings.resource_admission:
            return None
        profile = self._shared.profile(job)
        if not self._fits_time(profile):
            return Reason.TIME
        return None if self._fits_worker(profile) else Reason.WORKER_MEMORY

    def admit(self, job: int) -> None:
        """For a job that has just met no refusal."""
        profile = self._shared.profile(job)
        self._cleared = max(self._cleared - self._need(profile), 0)
        if profile is None and not self._has_unprofiled:
            self._has_unprofiled = True
            self._worker.unprofiled_until = time.monotonic() + _UNPROFILED_SECONDS
        self._reserved += self._peak(profile)
        self._busy += 1
        self._wanted -= 1

    def end(self) -> None:
        """Give up what was reserved for jobs that were not claimed."""
        self._worker.reserved = self._reserved
        if not self._has_unprofiled:
            self._worker.unprofiled_until = 0

    def _peak(self, profile: Profile | None) -> int:
        """With no profile, as much as the worker's jobs have taken on average."""
        worker = self._worker
        return max(profile.peak_bytes if profile else worker.growth // max(worker.most_busy, 1), 1)

    def _need(self, profile: Profile | None) -> int:
        first_unprofiled = profile is None and not self._has_unprofiled
        return max(self._peak(profile), self._settings.worker_max_memory * MB * first_unprofiled)

    def _fits_time(self, profile: Profile | None) -> bool:
        return self._time_box is None or decisions.fits_time(
            mean=profile.mean_seconds if profile else 0,
            headroom=self._settings.resource_time_headroom_ms / 1000,
            left=self._time_box.ends_at - time.monotonic(),
            box=self._time_box.seconds,
            fresh=not (self._shared.flags.has_started_a_job or self._busy),
        )

    def _fits_worker(self, profile: Profile | None) -> bool:
        return not self._recycles or decisions.fits_worker(
            growth=self._process.growth,
            peak=profile.peak_bytes if profile else 0,
            headroom=self._settings.resource_memory_headroom_mb * MB,
            most=self._settings.worker_max_memory * MB,
            fresh=not self._worker.jobs_run,
        )

    def _clear(self, profile: Profile | None) -> bool:
        need, headroom = self._need(profile), self._settings.resource_system_memory_headroom_mb * MB
        if self._first_in_line and not (
            self._first_in_line is Fit.LATER and decisions.may_overtake(need, headroom)
        ):
            return False
        if need <= self._cleared:
            return True
        # Reserve first and look second: of two workers that come at once, at least one sees the other.
        # Reserve for the whole fetch, so that one look serves it.
        hoped = need + self._peak(profile) * (self._wanted - 1)
        self._worker.reserved = self._reserved + hoped
        room = self._room(now := time.monotonic())
        fit = decisions.fit_memory(need, headroom, room)
        if fit is not Fit.NOW:
            self._ran_short = True
            self._short_since = self._short_since or now
        if fits := fit in (Fit.NOW, Fit.ALONE):
            self._cleared = max(min(hoped, room.free - room.promised - headroom), need)
        else:
            self._cleared, self._first_in_line = 0, self._first_in_line or fit
        self._worker.reserved = self._reserved + self._cleared
        return fits

    def _room(self, now: float) -> Room:
        others = [w for w in self._shared.having(Status.LIVE) if w is not self._worker and w.reserved]
        reading = self._read_system(now)
        return Room(
            free=reading.available,
            # The supervisor's share, and about as much again for its children.
            capacity=reading.total - 2 * self._process.fresh,
            promised=sum(self._yet_to_take(worker, worker.reserved, now) for worker in others)
            + self._yet_to_take(self._worker, self._reserved, now),
            alone=not (others or self._busy),
            short_for=now - (self._short_since or now),
        )

    def _read_system(self, now: float) -> Reading:
        if (
            not self._reading
            or now > self._read_at + _READING_SECONDS
            or self._reading.available < self._reading.total / 2
        ):
            self._reading, self._read_at = self._system.read(), now
        return self._reading

    def _yet_to_take(self, worker: WorkerState, reserved: int, now: float) -> int:
        if worker.unprofiled_until > now:
            reserved = max(reserved, self._settings.worker_max_memory * MB)
        return max(reserved - worker.growth, 0)
