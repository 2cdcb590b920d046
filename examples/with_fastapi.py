"""An export that a FastAPI app starts in its own transaction, shows the progress of, and cancels."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from queuety import NotFound, Queuety, current_job

app = Queuety()
engine = create_async_engine(make_url(os.environ["QUEUETY_DATABASE_URL"]).set(drivername="mysql+asyncmy"))
sessions = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Report(Base):
    __tablename__ = "reports"
    id: Mapped[int] = mapped_column(primary_key=True)
    rows: Mapped[int]


@dataclass
class Summary:
    file: str
    rows: int


@app.job(store_result=True, give_up_on=(PermissionError,))
def export(report_id: int, rows: int) -> Summary:
    for row in range(rows):
        time.sleep(0.01)  # stands for the work
        current_job().report(done=row + 1, total=rows, message="rows")
    return Summary(f"report-{report_id}.csv", rows)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.exception_handler(NotFound)
async def no_such_export(_: Request, __: NotFound) -> JSONResponse:
    return JSONResponse({"detail": "There is no such export."}, 404)


@api.post("/exports", status_code=202)
async def start(rows: int) -> dict[str, int]:
    async with sessions.begin() as session:  # the report and its job commit together
        session.add(report := Report(rows=rows))
        await session.flush()  # for its id
        job = export.options(connection=session, tags=[f"report:{report.id}"])
        return {"id": await job.adispatch(report.id, rows)}


# A real app would first check that the job belongs to the user who asks.
@api.get("/exports/{job_id}")
async def show(job_id: int) -> dict[str, object]:
    job = await app.jobs.aget(job_id)
    return {"status": job.status, "progress": job.progress, "result": job.result}


@api.delete("/exports/{job_id}")
async def cancel(job_id: int) -> dict[str, bool]:
    return {"cancelled": await app.jobs.acancel(job_id)}
