"""Which names the tables take for the same. The server has rules for every script, so it is asked."""

from collections.abc import Iterable

from queuety.db.session import Session, binary


def declared(db: Session) -> str:
    """That of the names in the jobs table, as a column declares it. PHP may have made the table in any."""
    return "CHARACTER SET {} COLLATE {}".format(*_of_jobs(db))


def keys(db: Session, names: Iterable[str]) -> dict[str, str]:
    """For each name a key that its other spellings among these have too. Names in ASCII cost no statement."""
    listed = list(set(names))
    if all(map(str.isascii, listed)):
        return {name: name.lower().rstrip(" ") for name in listed}
    charset, collation = _of_jobs(db)
    weights = (
        f"HEX(WEIGHT_STRING(RTRIM(CONVERT(_utf8mb4 {binary(name)} USING {charset})) COLLATE {collation}))"
        for name in listed
    )
    ((found,),) = db.rows(f"SELECT CONCAT_WS(',', {', '.join(weights)})")
    return dict(zip(listed, found.split(","), strict=True))


def _of_jobs(db: Session) -> tuple[str, str]:
    ((charset, collation),) = db.rows(
        f"SELECT CHARSET(MAX(queue)), COLLATION(MAX(queue)) FROM {db.tables.jobs} WHERE FALSE"
    )
    return charset, collation
