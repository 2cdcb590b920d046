"""A database user whose password changes, as a token does."""

from contextlib import suppress

import pymysql


class RotatingLogin:
    """Its password of the moment is in the file `token`."""

    SECRET = "t0ken-number-"

    def __init__(self, schema, directory):
        self.user = f"rotating_{schema.name}"
        self.url = f"mysql://{self.user}@{schema.url.rpartition('@')[2]}"
        self.file = directory / "token"
        self._schema = schema
        self._account = f"'{self.user}'@'127.0.0.1'"
        self._rotations = 0

    def __enter__(self):
        self._schema.rows(f"CREATE USER {self._account}")
        self._schema.rows(f"GRANT ALL ON {self._schema.name}.* TO {self._account}")
        self.rotate()
        return self

    def __exit__(self, *_):
        self._schema.rows(f"DROP USER {self._account}")

    def rotate(self):
        self._rotations += 1
        password = f"{self.SECRET}{self._rotations}"
        self._schema.rows(f"ALTER USER {self._account} IDENTIFIED BY '{password}'")
        self.file.write_text(password)
        self.disconnect()

    def disconnect(self):
        for each in self._schema.column(
            "SELECT id FROM information_schema.processlist WHERE user = %s", self.user
        ):
            with suppress(pymysql.MySQLError):  # it has just ended
                self._schema.rows("KILL %s", each)
