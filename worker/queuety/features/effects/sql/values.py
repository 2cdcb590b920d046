"""Values that are stored by name, apart from any job, until they expire."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from queuety.db.paging import Page
from queuety.db.session import PRECISELY_NOW, Row, Session, binary, later
from queuety.models import Finality, Part, StoredValue

T = TypeVar("T", StoredValue, Part)

PAGE = 500

_BYTES_PER_INSERT = 256 * 1024


def store(db: Session, values: Sequence[StoredValue]) -> None:
    """In the order of their names, so that no two transactions wait for each other."""
    for page in by_size(sorted(values, key=lambda value: value.name)):
        rows = (f"({binary(each.name)},%s,{expiry(each.keep)},{each.finality:d})" for each in page)
        changes = (
            f"{column} = IF(finality = {Finality.FIXED:d}, {column}, VALUES({column}))"
            for column in ("value", "expires_at", "finality")  # each assignment sees those before it
        )
        db.defer(
            f"INSERT INTO {db.tables.stored_values} (name, value, expires_at, finality)"
            f" VALUES {','.join(rows)} ON DUPLICATE KEY UPDATE {', '.join(changes)}",
            [each.text for each in page],
        )


def add(db: Session, value: StoredValue) -> bool:
    """Returns whether its name was new."""
    return bool(
        db.execute(
            f"INSERT IGNORE INTO {db.tables.stored_values} (name, value, expires_at, finality)"
            f" VALUES ({binary(value.name)}, %s, {expiry(value.keep)}, {value.finality:d})",
            (value.text,),
        )
    )


def read(db: Session, names: Collection[str], at_least: Finality = Finality.OPEN) -> dict[str, str]:
    found: dict[str, str] = {}
    rest = iter(names)
    while page := list(islice(rest, PAGE)):
        rows = db.rows(
            f"SELECT name, value FROM {db.tables.stored_values} FORCE INDEX (PRIMARY)"
            f" WHERE name IN ({','.join(map(binary, page))}) AND finality >= {at_least:d}"
        )
        found |= {name.decode(): value for name, value in rows}
    return found


def forget(db: Session, name: str) -> None:
    db.execute(f"DELETE FROM {db.tables.stored_values} WHERE name = {binary(name)}")


def expired(db: Session, _start: Row | None) -> Page:
    rows = db.rows(
        f"SELECT name FROM {db.tables.stored_values} FORCE INDEX (idx_expires)"
        f" WHERE expires_at <= {PRECISELY_NOW} LIMIT {PAGE} FOR UPDATE SKIP LOCKED"
    )
    if rows:
        db.execute(f"DELETE FROM {db.tables.stored_values} WHERE name IN %s", (tuple(n for (n,) in rows),))
    return Page(len(rows), () if len(rows) == PAGE else None)


def expiry(keep: float | None) -> str:
    return "NULL" if keep is None else later(keep)


def by_size(values: Sequence[T]) -> Iterator[list[T]]:
    """As many as one statement takes."""
    page: list[T] = []
    size = 0
    for value in values:
        if page and size + len(value.text) > _BYTES_PER_INSERT:
            yield page
            page, size = [], 0
        page.append(value)
        size += len(value.text)
    if page:
        yield page
