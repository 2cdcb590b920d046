import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from queuety import Queuety, SchemaError
from queuety.db import migrations
from queuety.db.connection import OwnSession
from queuety.db.database import Database
from support.waiting import eventually


def shape(schema, prefix):
    tables = schema.column("SHOW TABLES LIKE %s", prefix.replace("_", r"\_") + "%")
    definitions = (schema.rows(f"SHOW CREATE TABLE {table}")[0]["Create Table"] for table in tables)
    return [sorted(re.sub(f"{prefix}|,\n", "\n", text).splitlines()) for text in definitions]


def make_php_tables(schema):
    migrations.migrate(Database(schema.address, "model_"), take_over=False)
    columns = schema.column("SHOW COLUMNS FROM model_jobs")
    schema.rows("CREATE TABLE queuety_jobs LIKE model_jobs")
    ours = ", ".join(f"DROP `{column}`" for column in columns[columns.index("created_at") + 1 :])
    schema.rows(f"ALTER TABLE queuety_jobs DROP KEY idx_order, DROP KEY idx_lane, {ours}")


def test_many_at_once_apply_each_version_once(empty_schema):
    with ThreadPoolExecutor(8) as threads:
        runs = list(
            threads.map(lambda _: migrations.migrate(empty_schema.database, take_over=False), range(8))
        )
    assert sorted(version for run in runs for version in run) == list(range(1, migrations.VERSION + 1))


def test_cut_off_after_every_statement_it_still_ends_in_the_same_tables(empty_schema, monkeypatch):
    migrations.migrate(empty_schema.database, take_over=False)
    execute, cuts = OwnSession.execute, []

    def cut_after_each_change(self, statement, args=()):
        done = execute(self, statement, args)
        if statement.startswith(("CREATE", "ALTER", "INSERT")):
            cuts.append(statement)
            raise KeyboardInterrupt
        return done

    monkeypatch.setattr(OwnSession, "execute", cut_after_each_change)
    with closing(Database(empty_schema.address, "cut_")) as database:
        while database.run(migrations.version) < migrations.VERSION:
            with pytest.raises(KeyboardInterrupt):
                migrations.migrate(database, take_over=False)
    assert len(cuts) > 10
    assert shape(empty_schema, "cut_") == shape(empty_schema, "queuety_")


def test_phps_tables_are_taken_over_only_on_request_and_keep_their_rows(empty_schema):
    make_php_tables(empty_schema)
    with pytest.raises(SchemaError, match="run `queuety migrate` once"):
        migrations.migrate(empty_schema.database, take_over=False)
    job_id = empty_schema.insert(handler="from_php")
    migrations.migrate(empty_schema.database, take_over=True)
    assert empty_schema.job(job_id)["handler"] == "from_php"
    assert empty_schema.column("SHOW COLUMNS FROM queuety_jobs") == empty_schema.column(
        "SHOW COLUMNS FROM model_jobs"
    )


def test_an_open_transaction_delays_the_migration_and_not_the_site(empty_schema):
    make_php_tables(empty_schema)
    waiting = (
        "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'ALTER TABLE%%' AND db = %s"
    )
    with ThreadPoolExecutor(1) as threads, empty_schema.connect() as site:
        site.query("SELECT * FROM queuety_jobs")
        migration = threads.submit(migrations.migrate, empty_schema.database, take_over=True)
        eventually(lambda: empty_schema.value(waiting, empty_schema.name))
        empty_schema.rows("SET lock_wait_timeout = 5")
        empty_schema.insert(handler="from_php")
        assert not migration.done()
        site.rollback()
        assert migration.result()


def test_missing_tables_are_named_and_a_newer_schema_is_accepted(sql):
    with pytest.raises(SchemaError, match="run `queuety migrate`"):
        Queuety(database_url=sql.url, table_prefix="other_").dispatch("a")
    sql.insert("migrations", version=999, applied_at="2030-01-01")
    sql.rows("ALTER TABLE queuety_jobs ADD from_the_future INT")
    app = Queuety(database_url=sql.url)
    app.job(lambda: None, name="a").dispatch()
    assert app.worker().flush() == 1
    assert migrations.migrate(sql.database, take_over=True) == []
