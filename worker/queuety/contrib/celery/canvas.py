"""The tasks that wait for one which will never succeed. Celery gives only some of them a final state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from celery import states
from celery.app.task import Context
from celery.backends.base import DisabledBackend

Signature = Mapping[str, Any]


def tasks_in(signatures: Iterable[Signature | None]) -> Iterator[dict[str, Any]]:
    """The options of each task in these, however they are nested. A group's tasks inherit its chord."""
    for signature in filter(None, signatures):
        options, inside = dict(signature.get("options") or {}), signature.get("kwargs") or {}
        match signature.get("subtask_type"):
            case "chain":
                yield from tasks_in(inside.get("tasks") or ())
            case "group":
                inherited = {"chord": options["chord"]} if options.get("chord") else {}
                yield from (inherited | each for each in tasks_in(_members(inside.get("tasks"))))
            case "chord":
                yield from tasks_in([*_members(inside.get("header")), inside.get("body")])
            case _:
                yield options


def _members(tasks: Any) -> list[Signature]:
    return [tasks] if isinstance(tasks, Mapping) else list(tasks or ())


def ids_in(signatures: Iterable[Signature | None]) -> Iterator[str]:
    """Also of the chords' bodies that they lead to."""
    seen = set()
    for options in tasks_in(signatures):
        if options.get("task_id"):
            yield str(options["task_id"])
        if options.get("chord") and options.get("group_id") not in seen:
            seen.add(options.get("group_id"))
            yield from ids_in([options["chord"], *(options["chord"].get("options", {}).get("chain") or ())])


def abandon(
    backend: Any,
    signatures: Iterable[Signature | None],
    error: BaseException,
    state: str,
    called: Sequence[Signature] = (),
) -> None:
    """Give each of their tasks that has no final state this one, and count it in its chord.

    That chord then fails too, and leaves out the errbacks that have been `called` for this error.
    """
    if isinstance(backend, DisabledBackend):
        return
    counts_once = getattr(backend, "counts_a_part_once", False)
    for options in tasks_in(signatures):
        if not (task_id := options.get("task_id")):
            continue
        request = Context(options, id=task_id, group=options.get("group_id"), called_errbacks=called)
        if is_open := backend.get_state(task_id) not in states.READY_STATES:
            backend.store_result(task_id, error, state, request=request)
        if request.chord and (is_open or counts_once):
            backend.on_chord_part_return(request, state, error)
