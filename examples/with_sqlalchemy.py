"""A job that commits with a SQLAlchemy session."""

import os

from sqlalchemy import String, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from queuety import Queuety

app = Queuety()
url = make_url(os.environ["QUEUETY_DATABASE_URL"]).set(drivername="mysql+pymysql")
engine = create_engine(url, pool_pre_ping=True)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(String(254))
    welcomed: Mapped[bool] = mapped_column(default=False)


@app.job
def welcome(customer_id: int) -> None:
    with Session(engine) as session, session.begin():
        session.get_one(Customer, customer_id).welcomed = True


def sign_up(session: Session, email: str) -> None:
    session.add(customer := Customer(email=email))
    session.flush()  # for its id
    welcome.options(connection=session).dispatch(customer.id)
