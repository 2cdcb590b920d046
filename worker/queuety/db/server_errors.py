"""The errors of MySQL, MariaDB and the driver, sorted by what ends them, each with its cause and cure.

- `DatabaseUnavailable` passes by itself, and is retried.
- `Rejected` concerns the values of one job, and would be the same at every try.
- Any other `DatabaseError` needs a person. So does every error that is not listed here.
"""

from queuety.db import primary
from queuety.db.address import Address
from queuety.errors import DatabaseError, DatabaseUnavailable, SchemaError
from queuety.lazy import ssl


class Contention(DatabaseUnavailable):
    """The transaction lost to another and was rolled back. It can be run again at once."""


class Withheld(DatabaseUnavailable):
    """The server answers, and takes no work. That is usual in a failover or a peak, but not for long."""


class ReadOnly(Withheld):
    """The server is not the primary, and has saved nothing. A new connection may find the one that is."""


class Rejected(DatabaseError):
    """The server will never take these values."""


class TooLarge(Rejected):
    """The statement was not sent, so its transaction can go on."""


class Denied(DatabaseError):
    """The login may not do this."""


class UnknownSetting(DatabaseError):
    """This server has no such variable."""


_UNREACHABLE = "cannot reach MySQL at {address} ({text}); {address.cure}"
_TOO_LARGE = "{address} refused a statement as too large ({text}); raise max_allowed_packet there"

_TABLE: tuple[tuple[type[DatabaseError], tuple[int, ...], str], ...] = (
    # What passes by itself.
    # A deadlock, a row changed under innodb_snapshot_isolation, a conflict in Group Replication.
    (Contention, (1213, 1020, 3101), "deadlock in {address}; try again"),
    (Contention, (1412,), "a table in {address} has just been altered; try again"),
    (DatabaseUnavailable, (2002, 2003, 2005, 2006, 2013, 2014, 2027, 2055), _UNREACHABLE),  # the driver's
    (DatabaseUnavailable, (1042, 1043, 1152, 1154, 1155, 1156, 1157, 1158, 1159, 1160, 1161), _UNREACHABLE),
    (DatabaseUnavailable, (1053, 1077, 1079, 1080, 1184, 1317, 1927, 3169, 4031), _UNREACHABLE),  # ended
    (DatabaseUnavailable, (9001, 9002), _UNREACHABLE),  # ProxySQL has no server
    (DatabaseUnavailable, (1050, 1060, 1061), "another process is migrating {address} ({text}); try again"),
    (Withheld, (1205, 3572), "a lock in {address} was held too long; look for an open transaction"),
    (ReadOnly, primary.READ_ONLY, "{address} is read-only; point the database URL at the primary"),
    # A Galera node out of step, a commit that the cluster did not take, offline_mode.
    (Withheld, (1047, 1180, 3032, 3100), "{address} is not ready ({text}); check the state of its cluster"),
    (
        Withheld,
        (1040,),
        "{address} has no connection left; raise max_connections there, or run fewer worker processes",
    ),
    (
        Withheld,
        (1203, 1226),
        "the user {address.user!r} is at a limit of {address} ({text}); raise it, or run fewer workers",
    ),
    (Withheld, (1037, 1041, 1135, 1637), "{address} is out of memory or threads ({text}); lower its load"),
    # What concerns one job.
    (Rejected, (1153, 1301, 2020), _TOO_LARGE),
    (Rejected, (1197,), "{address} refused a transaction as too large; raise max_binlog_cache_size there"),
    (
        Rejected,
        (1267, 1270, 1300, 1366, 3854, 3988),
        "{address} cannot store some characters ({text}); convert the table to utf8mb4",
    ),
    # Too long, out of range, no valid JSON, or against a CHECK.
    (
        Rejected,
        (1118, 1264, 1265, 1292, 1406, 3140, 3157, 3819, 4025),
        "a value does not fit its column in {address} ({text}); change the value or the column",
    ),
    # What needs a person.
    (
        Denied,
        (1044, 1045, 1130, 1698),
        "{address} denied access to user {address.user!r}; check the user, its password and its grants",
    ),
    (Denied, (1142, 1143, 1227), "{address} answered with error {code}: {text}; grant the user that right"),
    (Denied, (1820, 1862, 3118, 3955, 4151), "{address} refused the login ({text}); renew or unlock it"),
    (DatabaseError, (1129,), "{address} has blocked this host; flush its host cache, see max_connect_errors"),
    (
        DatabaseError,
        (1251, 2059, 2061),
        "cannot log in to {address} ({text}); give the user a password of the server's default plugin",
    ),
    (DatabaseError, (2026,), "{address} offers no TLS; turn it on there, or lower ssl_mode"),
    (DatabaseError, (3159,), "{address} has require_secure_transport on; remove ssl_mode=DISABLED"),
    (DatabaseError, (1049,), "the database {address} does not exist; create it, or correct the URL"),
    (
        SchemaError,
        (1054, 1146, 1176),
        "the tables in {address} are missing or outdated ({text});"
        " run `queuety migrate`, or check the table prefix",
    ),
    (
        DatabaseError,
        (1021, 1114),
        "the disk or tablespace of {address} is full ({text}); free some space, or let it grow",
    ),
    (
        DatabaseError,
        (3, 1005, 1026, 1030),
        "{address} cannot use its files ({text}); see whether its disk is full",
    ),
    (
        DatabaseError,
        (1665,),
        "{address} has binlog_format=STATEMENT, which cannot log our READ COMMITTED transactions;"
        " set binlog_format to ROW or MIXED there",
    ),
    (
        DatabaseError,
        (1969, 3024),
        "{address} timed out a statement; raise max_statement_time (MariaDB) or max_execution_time there",
    ),
    (UnknownSetting, (1193,), "{address} lacks a setting ({text}); use MySQL 8.0+ or MariaDB 10.11+"),
    (DatabaseError, (1038,), "{address} cannot sort ({text}); raise sort_buffer_size there"),
    (DatabaseError, (1071,), "{address} refused an index ({text}); it needs an innodb_page_size of 16K"),
    (
        DatabaseError,
        (1064,),
        "{address} answered with error {code}: {text}; see that it is MySQL 8.0+ or MariaDB 10.11+,"
        " and that any proxy allows multi-statement queries",
    ),
    (
        DatabaseError,
        (9006,),
        "ProxySQL at {address} sends statements to several hostgroups; route this user to the writer alone",
    ),
)
_BY_CODE = {code: (kind, message) for kind, codes, message in _TABLE for code in codes}
_SERVER_LOST = 2013
_UNKNOWN = DatabaseError, "{address} answered with error {code}: {text}"


def explained(error: Exception, address: Address) -> DatabaseError:
    cause = getattr(error, "original_exception", None)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return DatabaseError(
            f"the certificate of {address} is not trusted ({cause.verify_message});"
            " check ssl_ca and the host name"
        )
    code, text = error.args if len(error.args) == 2 else (0, error)
    if primary.has_failed_check(error):
        code = primary.READ_ONLY[0]
    kind, message = _BY_CODE.get(code or _SERVER_LOST, _UNKNOWN)
    text = " ".join(str(cause or text).split()) or "the connection is closed"
    return kind(message.format(address=address, code=code, text=text))


def too_large(address: Address, size: int, limit: int) -> TooLarge:
    return TooLarge(_TOO_LARGE.format(address=address, text=f"{size:,} bytes, and it takes {limit:,}"))
