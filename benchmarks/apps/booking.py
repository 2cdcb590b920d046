"""Jobs that insert one row through SQLAlchemy, and those that show when a change has taken effect."""

import os
import time

from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from benchmarks.apps.ours import journal
from queuety import JobCancelled, Queuety, current_job

Session = sessionmaker(create_engine(os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:")))
_INSERT = text("INSERT INTO entries (number) VALUES (:number)")

app = Queuety(transaction=Session.begin)


@app.job
def own_transaction(number: int) -> None:
    with Session.begin() as session:
        session.execute(_INSERT, {"number": number})
    journal.note(number)


@app.job(atomic=True)
def atomic(number: int) -> None:
    current_job().connection.execute(_INSERT, {"number": number})
    journal.note(number)


@app.job
def note(number: int) -> None:
    journal.note(number)


@app.job
def until_cancelled(number: int) -> None:
    try:
        time.sleep(60)
    except JobCancelled:
        journal.note(number)
