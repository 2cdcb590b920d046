"""Jobs that share a worker share none of Django's state, whichever asgiref keeps it."""

import pytest

from support.waiting import eventually

SETTINGS = """
CACHES = {"default": {"BACKEND": "cache_client.Client"}}
FORCE_SCRIPT_NAME = "/shop"
"""

CLIENT = """
import os
from uuid import uuid4
from django.core.cache.backends.dummy import DummyCache
from shop.journal import note

class Client(DummyCache):
    def __init__(self, *args):
        super().__init__(*args)
        self.name, self.pid = uuid4().hex, os.getpid()

    def close(self):
        note("closed", client=self.name)
"""

JOBS = """
import asyncio, os, time
from pathlib import Path
from asgiref.local import Local
from django.core.cache import cache
from django.urls import get_script_prefix, get_urlconf, set_script_prefix, set_urlconf
from django.utils import timezone, translation

library = Local()
cache.get("at-import")
set_urlconf("project")

@app.on_worker_start
def start():
    assert cache.pid == os.getpid()
    note("hook", client=cache.name)
    translation.activate("de")
    timezone.activate("Europe/Berlin")
    library.tenant, library.client = "hook", object()

def state():
    return [
        translation.get_language(), timezone.get_current_timezone_name(), get_script_prefix(), get_urlconf(),
        getattr(library, "tenant", None),
    ]

def begin(name):
    found = state()
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    set_script_prefix(f"/{name}/")
    set_urlconf(name)
    library.tenant = name
    note("start", client=cache.name, state=found, has_library_client=hasattr(library, "client"))

@app.job
def plain(name, until):
    begin(name)
    wait_for(until)
    note("end", name=name, state=state())

@app.job
async def on_loop(name, until):
    await sync_to_async(begin)(name)
    while not Path(until).exists():
        await asyncio.sleep(0.02)
    note("end", name=name, state=state())

class InSpanish:
    def handle(self, job, call_next):
        with translation.override("es"):
            return call_next(job)

app.job(on_loop.__wrapped__, name="wrapped", middleware=[InSpanish()])

outlasting = []

@app.job
async def fan_out():
    async def use():
        return cache.name

    clients = [await asyncio.create_task(use()) for _ in range(20)] + [cache.name]
    outlasting.append(asyncio.create_task(asyncio.Event().wait()))
    note("fanned out", clients=clients)

@app.job(timeout=0.1, max_attempts=1)
def interrupted():
    note("interrupted", client=cache.name)
    time.sleep(0.3)
"""


@pytest.mark.parametrize("concurrency", [1, 4])
def test_each_job_has_its_own_cache_client_language_zone_and_urls(project, sql, concurrency):
    for path, source in {"settings.py": SETTINGS, "cache_client.py": CLIENT, "shop/jobs.py": JOBS}.items():
        project.write(path, source)
    project.launch("manage.py", "queuety", "work", "--workers=1", f"--concurrency={concurrency}")
    project.dispatch("interrupted")
    eventually(lambda: sql.count("status = 'buried'"))
    unfit = {note["client"] for event in ("hook", "interrupted") for note in project.notes(event)}

    for turn, handler in enumerate(["plain", "on_loop", "wrapped", "plain"], 1):
        closed_before = len(project.notes("closed"))
        jobs = [{"name": f"{turn}-{number}", "until": f"go-{turn}"} for number in range(concurrency)]
        project.dispatch_many(handler, jobs)
        started = project.await_notes("start", turn * concurrency)[-concurrency:]
        project.release(f"go-{turn}")
        eventually(lambda: not sql.count("status IN ('pending', 'processing')"))

        clients = {note["client"] for note in started}
        assert len(clients - unfit) == concurrency, handler
        assert clients <= {note["client"] for note in project.notes("closed")[closed_before:]}, handler
        for note in started:
            language = "es" if handler == "wrapped" else "de"
            assert note["state"] == [language, "Europe/Berlin", "/shop/", "project", "hook"], handler
            assert note["has_library_client"] == (concurrency == 1), handler
    assert len(project.notes("end")) == 4 * concurrency
    for note in project.notes("end"):
        assert note["state"] == ["fr", "Asia/Tokyo", f"/{note['name']}/", note["name"], note["name"]]
    assert len({note["client"] for note in project.notes("start")}) < 3 * concurrency, "they are used again"

    closed_before = len(project.notes("closed"))
    project.dispatch("fan_out")
    eventually(lambda: not sql.count("status IN ('pending', 'processing')"))
    used = set(project.notes("fanned out")[0]["clients"])
    assert len(used) <= 2, "a task takes the client of one that has ended"
    assert used == {note["client"] for note in project.notes("closed")[closed_before:]}
    project.dispatch_many("plain", [{"name": "last", "until": "go-last"}] * concurrency)
    started = project.await_notes("start", 5 * concurrency)[-concurrency:]
    assert not used & {note["client"] for note in started}, "a task that outlasts its job keeps them"
