"""What an app has registered: its jobs and schedules, its app-wide middleware and its worker hooks."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from queuety.db.session import Tables
from queuety.db.transactions import Transactions
from queuety.errors import UsageError
from queuety.features.encryption.keyring import Keyring
from queuety.features.schedules import Schedule
from queuety.features.steps import atomic
from queuety.jobs import failed_hook
from queuety.jobs.adapter import Adapter
from queuety.jobs.context import Environment, attempt_if_any
from queuety.jobs.definition import Definition, middleware_list
from queuety.jobs.options import Middleware
from queuety.jobs.payloads import Metadata
from queuety.models import INTERNAL_PREFIX, PHP_INTERNAL_PREFIX, fold

if TYPE_CHECKING:
    from queuety.features.durable.calls import Call

Hook = Callable[[], object]
DispatchHook = Callable[[Metadata], object]


class Registry:
    call_of: "Callable[[object], Call]"  # for a job that another calls; the app sets it

    def __init__(
        self,
        middleware: Iterable[Middleware],
        built_in: Iterable[Definition],
        transactions: Transactions,
        keyring: Keyring,
    ) -> None:
        self.transactions = transactions
        self.keyring = keyring
        self._middleware = middleware_list(middleware)
        self.environment = Environment()
        self.adapter = Adapter()
        self.import_more: Callable[[], None] = lambda: None  # the jobs that a framework imports on demand
        self.definitions: list[Definition] = []
        self.schedules: dict[str, Schedule] = {}
        self.ticks_stored_schedules = True  # not in a sandbox
        self.start_hooks: list[Hook] = []
        self.stop_hooks: list[Hook] = []
        self.dispatch_hooks: list[DispatchHook] = []
        self._by_name: dict[str, Definition] = {}
        for definition in built_in:
            self._add(definition)

    @classmethod
    def empty(cls, tables: Tables) -> "Registry":
        """That of a process which only reads about an app's jobs."""

        def no_database() -> NoReturn:
            raise UsageError("this process dispatches no jobs")

        return cls((), (), Transactions(no_database, tables, None, None), Keyring(()))

    @property
    def own(self) -> list[Definition]:
        return [definition for definition in self.definitions if not definition.built_in]

    def wrap_all(self, outermost: Middleware) -> None:
        self._middleware = (*middleware_list([outermost]), *self._middleware)

    def middleware_around(self, definition: Definition) -> tuple[Middleware, ...]:
        return () if definition.built_in else self._middleware

    def require_not_in_use(self) -> None:
        """It lets a module by that is imported late, since a worker imports the same one at its start."""
        stack = traceback.walk_stack(sys._getframe())
        is_importing = any(frame.f_code.co_name == "_find_and_load" for frame, _ in stack)
        if attempt_if_any() or (self.transactions.is_in_use and not is_importing):
            raise UsageError(
                "app.schedule() only declares a schedule in the code that workers import, and this app is"
                " in use already; to store one at run time, call app.schedules.set(name, job, ...)"
            )

    def add_schedule(self, schedule: Schedule) -> None:
        if self.schedules.setdefault(fold(schedule.name), schedule) is not schedule:
            raise UsageError(f"there is a schedule called {schedule.name} already; give this one a name=")
        schedule.job_names = partial(self._job_names, schedule)

    def _job_names(self, schedule: Schedule) -> list[str]:
        """All that its job goes by, except those that other schedules have taken."""
        names = job.names if (job := self.find(schedule.handler)) else ()
        return [name for name in names if self.schedules.get(fold(name), schedule) is schedule]

    def add(self, definition: Definition) -> None:
        for name in definition.names:
            if fold(name).startswith((INTERNAL_PREFIX, PHP_INTERNAL_PREFIX)):
                raise UsageError(f"the job name {name} has a prefix that is reserved; choose another")
        if definition.atomic:
            atomic.require(self.transactions, f"job {definition.name}", awaits=definition.is_async)
        self._add(definition)
        if definition.has_failed_hook:
            self._add(failed_hook.as_job(definition))

    def _add(self, definition: Definition) -> None:
        for name in definition.names:
            if other := self._by_name.get(fold(name)):
                raise UsageError(
                    f"the job name {name} is taken by one in {other.target.__module__} (names ignore case);"
                    " give one of them another with name="
                )
        self.definitions.append(definition)
        self._by_name |= dict.fromkeys(map(fold, definition.names), definition)

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """If that fails, the jobs and hooks of the modules that failed are forgotten: they are half-made."""
        hooks: list[list[Any]] = [self.start_hooks, self.stop_hooks, self.dispatch_hooks]
        sizes, known = list(map(len, hooks)), len(self.definitions)
        try:
            yield
        except BaseException:
            for registered, size in zip(hooks, sizes, strict=True):
                registered[size:] = filter(_is_imported, registered[size:])
            for job in self.definitions[known:]:
                if job.name.rpartition(".")[0] == module or not _is_imported(
                    job.target
                ):  # a task's name is its path
                    self._forget(job)
            raise

    def _forget(self, job: Definition) -> None:
        names = {fold(name) for own in job.names for name in (own, failed_hook.handler_for(own))}
        self.definitions[:] = [each for each in self.definitions if fold(each.name) not in names]
        self._by_name = {name: each for name, each in self._by_name.items() if name not in names}
        self.schedules = {
            name: each for name, each in self.schedules.items() if fold(each.handler) not in names
        }

    def find(self, handler: str) -> Definition | None:
        if (name := fold(handler)) not in self._by_name:
            self.import_more()
        return self._by_name.get(name)

    def of_class(self, kind: type) -> Definition:
        for definition in self.definitions:
            if definition.target is kind:
                return definition
        raise UsageError(
            f"cannot dispatch a {kind.__name__}; pass a job's name,"
            " or an instance of a class that this app's @app.job decorates"
        )


def _is_imported(code: object) -> bool:
    return getattr(code, "__module__", __name__) in sys.modules
