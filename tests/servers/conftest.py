import pymysql
import pytest
from pymysql.constants import ER


@pytest.fixture
def set_global(empty_schema):
    """Changes the server's defaults until the test ends. It skips those that this server lacks."""
    before = {}
    with empty_schema.connect(autocommit=True) as admin, admin.cursor() as cursor:

        def change(**settings):
            for name, value in settings.items():
                try:
                    cursor.execute(f"SELECT @@GLOBAL.{name}")
                except pymysql.MySQLError as error:
                    if error.args[0] != ER.UNKNOWN_SYSTEM_VARIABLE:
                        raise
                else:
                    before.setdefault(name, cursor.fetchone()[0])
                    cursor.execute(f"SET GLOBAL {name} = %s", (value,))
            empty_schema.database.close()

        yield change
        for name, value in reversed(before.items()):
            cursor.execute(f"SET GLOBAL {name} = %s", (value,))
