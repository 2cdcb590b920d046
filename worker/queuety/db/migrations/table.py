"""The one kind of migration step: see that a table has these columns and indexes.

A step only adds, and only what is missing. So it can be cut off and run again, it takes over a table
that PHP Queuety made, and an older release keeps working on its result.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from queuety.db.session import Session

ID = "BIGINT UNSIGNED NOT NULL AUTO_INCREMENT"


class Table(Struct, frozen=True):
    suffix: str
    columns: Mapping[str, str] = msgspec.field(default_factory=dict)
    indexes: Mapping[str, str] = msgspec.field(default_factory=dict)
    primary_key: str = "id"

    def ensure(self, db: Session) -> None:
        name = getattr(db.tables, self.suffix)
        if not exists(db, name):
            parts = [f"`{column}` {kind}" for column, kind in self.columns.items()]
            parts += [f"PRIMARY KEY ({self.primary_key})"]
            parts += [f"KEY {index} ({key})" for index, key in self.indexes.items()]
            db.execute(
                f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(parts)})"
                f" ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE={_collation(db)}"
            )
        columns = {row[0] for row in db.rows(f"SHOW COLUMNS FROM {name}")}
        if missing := [f"ADD `{c}` {kind}" for c, kind in self.columns.items() if c not in columns]:
            db.execute(f"ALTER TABLE {name} {', '.join(missing)}")
        indexes = {row[2] for row in db.rows(f"SHOW INDEX FROM {name}")}
        if missing := [f"ADD KEY {i} ({key})" for i, key in self.indexes.items() if i not in indexes]:
            db.execute(f"ALTER TABLE {name} {', '.join(missing)}, ALGORITHM=INPLACE, LOCK=NONE")


def exists(db: Session, table: str) -> bool:
    return bool(
        db.rows(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = %s",
            (table.strip("`"),),
        )
    )


def _collation(db: Session) -> str:
    """That of a site's jobs table, if it has been converted: columns that are joined must agree on one."""
    rows = db.rows(
        "SELECT table_collation FROM information_schema.tables WHERE table_schema = DATABASE()"
        " AND table_name = %s AND table_collation LIKE 'utf8mb4%%ci'",
        (db.tables.jobs.strip("`"),),
    )
    return str(rows[0][0]) if rows else "utf8mb4_unicode_ci"
