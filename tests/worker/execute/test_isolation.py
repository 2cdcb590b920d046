"""A job behaves as it would alone, also with real libraries that keep state."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.waiting import eventually, throughout


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(self.path)}\r\n\r\n{self.path}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    ("starter", "other"),
    [
        ("await asyncio.wait_for(asyncio.shield(shared), 0.01)", "await asyncio.shield(shared)"),
        ("await await_file('joined'); 1 / 0", "await shared"),
    ],
    ids=["shielded", "awaited"],
)
def test_a_task_that_serves_another_job_outlasts_the_job_that_began_it(site, sql, starter, other):
    site.define(f"""
        async def look_up():
            await asyncio.gather(await_file("go"), asyncio.to_thread(wait_for, "go"))

        async def lingers():
            try:
                await asyncio.sleep(60)
            finally:
                note("cancelled")

        @app.job(max_attempts=1)
        async def begins():
            global shared
            shared, own = asyncio.create_task(look_up()), asyncio.create_task(lingers())
            Path("begun").touch()
            {starter}

        @app.job(max_attempts=1)
        async def joins():
            await await_file("begun")
            Path("joined").touch()
            {other}
    """)
    first, second = site.dispatch("begins"), site.dispatch("joins")
    site.start("work", "--concurrency=4")
    eventually(lambda: sql.state(first) == ("buried", 1))
    assert len(site.notes("cancelled")) == 1
    site.release()
    assert eventually(lambda: sql.logs(second))[0]["event"] == "completed"


def test_aiohttps_lookup_serves_the_second_job_though_the_first_times_out(site, sql, port):
    site.define(f"""
        import aiohttp, socket

        def slowly(host, *more, real=socket.getaddrinfo):
            if host == "localhost":
                Path("asked").touch()
                wait_for("go")
            return real("127.0.0.1", *more)

        @app.on_worker_start
        async def connect():
            global session
            socket.getaddrinfo = slowly
            connector = aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver())
            session = aiohttp.ClientSession(connector=connector)

        async def get(after: str = "."):
            await await_file(after)
            async with session.get("http://localhost:{port}/hello") as response:
                assert await response.text() == "/hello"

        app.job(get, name="hasty", timeout=0.5, max_attempts=1)
        app.job(get, name="patient", max_attempts=1)
    """)
    first, second = site.dispatch("hasty"), site.dispatch("patient", {"after": "asked"})
    site.start("work", "--concurrency=4")
    eventually(lambda: sql.state(first) == ("buried", 1))
    site.release()
    assert eventually(lambda: sql.logs(second))[0]["event"] == "completed"
    assert "killed" not in sql.job(first)["error_message"]


def test_a_failed_jobs_call_in_a_thread_ends_before_its_retry(site):
    site.define("""
        @app.job(backoff=[0])
        async def job():
            async def fails():
                await await_file("called")
                1 / 0

            def call():
                with noted():
                    Path("called").touch()
                    time.sleep(0.3)

            if queuety.current_job().attempt > 1:
                return note("retry")
            await asyncio.gather(asyncio.to_thread(call), fails())
    """)
    site.dispatch("job")
    site.run("flush", "--concurrency=2")
    assert [note["event"] for note in site.notes()] == ["start", "end", "retry"]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_what_an_async_hook_sets_and_starts_is_there_for_every_job(site, sql, concurrency):
    site.define("""
        import contextvars

        tenant, ticks = contextvars.ContextVar("tenant"), []

        async def tick():
            while True:
                await asyncio.sleep(0.01)
                ticks.append(None)
                len(ticks) == 5 and note("ticking")

        @app.on_worker_start
        async def start():
            global token, ticker
            token, ticker = tenant.set("shop"), asyncio.create_task(tick())

        @app.on_worker_stop
        async def stop():
            tenant.reset(token)
            note("stopped")

        @app.job
        def plain():
            answer = asyncio.run_coroutine_threadsafe(asyncio.sleep(0, tenant.get()), ticker.get_loop())
            note("saw", tenant=answer.result(), is_main=threading.current_thread() is threading.main_thread())
            tenant.set("other")

        @app.job
        async def on_loop():
            note("saw", tenant=tenant.get(), is_main=threading.current_thread() is threading.main_thread())
            tenant.set("other")
    """)
    worker = site.start("work", f"--concurrency={concurrency}")
    site.await_notes("ticking")
    for name in ("plain", "on_loop") * 3:
        site.dispatch(name)
    seen = {(note["tenant"], note["is_main"]) for note in site.await_notes("saw", 6)}
    assert (seen, worker.stop(), len(site.notes("stopped"))) == ({("shop", concurrency == 1)}, 0, 1)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_decimals_context_flasks_g_and_a_scoped_session_are_each_jobs_own(site, sql, concurrency):
    site.define("""
        import decimal, flask, sqlalchemy, sqlalchemy.orm

        decimal.getcontext().rounding = decimal.ROUND_DOWN
        web = flask.Flask("shop")
        web.teardown_appcontext(lambda error: note("torn down"))
        web.app_context().push()
        flask.g.release = "7"
        url = os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:")
        engine = sqlalchemy.create_engine(url)
        Session = sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(engine))
        engine.connect().close()  # which stays in its pool

        def looks():
            price = decimal.Decimal("123.45") * 2
            note("saw", what=[str(price), decimal.getcontext().rounding, vars(flask.g._get_current_object())])
            decimal.getcontext().prec, flask.g.user = 2, "ada"

        @app.job(max_attempts=1)
        def writes(name: str, fail: bool):
            looks()
            Session.execute(sqlalchemy.text(f"INSERT INTO queuety_queue_states (queue) VALUES ('{name}')"))
            assert not fail
            Session.commit()

        @app.job
        async def on_loop():
            looks()
    """)
    for number in range(8):
        site.dispatch("writes", {"name": f"q{number}", "fail": number < 4})
        site.dispatch("on_loop")
    site.run("flush", f"--concurrency={concurrency}")
    assert [note["what"] for note in site.notes("saw")] == [["246.90", "ROUND_DOWN", {"release": "7"}]] * 16
    assert sorted(sql.column("SELECT queue FROM queuety_queue_states")) == ["q4", "q5", "q6", "q7"]
    assert len(site.notes("torn down")) == 16


def test_no_two_workers_use_what_was_opened_at_import(site, sql, port):
    site.define(f"""
        import concurrent.futures, httpx, socket

        client = httpx.Client(base_url="http://127.0.0.1:{port}", trust_env=False)
        client.get("/at-import")
        raw = socket.create_connection(("127.0.0.1", {port}))
        pool = concurrent.futures.ProcessPoolExecutor(1)
        loop = asyncio.new_event_loop()

        @app.job(max_attempts=1)
        def asks(number: int):
            with noted():
                assert client.get(f"/{{number}}").text == f"/{{number}}"
                assert pool.submit(abs, -number).result(10) == number
                assert loop.run_until_complete(asyncio.to_thread(abs, -number)) == number
                time.sleep(0.01)

        app.job(lambda: raw.sendall(b"GET / HTTP/1.1"), name="cannot_reconnect", max_attempts=1)
    """)
    site.pool(2, worker_prefetch=1)
    raw = site.dispatch("cannot_reconnect")
    site.dispatch_many("asks", [{"number": number} for number in range(40)])
    eventually(lambda: not sql.count("status IN ('pending', 'processing')"))
    assert (len(site.notes("end")), len({note["pid"] for note in site.notes()})) == (40, 2)
    assert sql.logs(raw)[0]["error_class"] == "BrokenPipeError"


def test_hundreds_of_jobs_that_time_out_together_cost_their_neighbours_nothing(site, sql):
    site.define("""
        heap = [[number] for number in range(300_000)]
        app.on_worker_start(lambda: heap.append([[number] for number in range(300_000)]))

        @app.job(timeout=0.5, max_attempts=1)
        async def late():
            await asyncio.sleep(60)
    """)
    site.dispatch_many("atask", [{"until": "go"}] * 10, max_attempts=1)
    site.dispatch_many("late", [{}] * 300)
    site.start("work", "--concurrency=310", resource_admission=False)
    eventually(lambda: sql.count("status = 'buried'") >= 300)
    site.release()
    eventually(lambda: sql.count("status = 'completed'") == 10)
    assert not sql.count("error_message LIKE '%%killed%%'")


@pytest.mark.parametrize("first", ["job", "hook"])
def test_the_first_to_import_sqlalchemy_leaves_no_transaction_either(site, sql, first):
    site.define(f"""
        import functools, sys

        @functools.cache
        def sessions():
            assert "sqlalchemy.orm" not in sys.modules
            from sqlalchemy import create_engine, orm

            url = os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:")
            return orm.scoped_session(orm.sessionmaker(create_engine(url)))

        def insert(name):
            session = sessions()
            from sqlalchemy import text

            session.execute(text(f"INSERT INTO queuety_queue_states (queue) VALUES ('{{name}}')"))

        if {first == "hook"}:
            app.on_worker_start(lambda: insert("hook"))

        @app.job(max_attempts=1)
        def writes(name: str):
            insert(name)
            assert name == "good"
            sessions().commit()
    """)
    site.dispatch_many("writes", [{"name": "bad"}] * (first == "job") + [{"name": "good"}])
    site.run("work", f"--max-jobs={1 + (first == 'job')}")
    assert sql.column("SELECT queue FROM queuety_queue_states") == ["good"]


@pytest.mark.parametrize("call", ["reads()", "app.on_worker_start(reads)"])
def test_a_transaction_from_before_the_first_job_is_no_jobs(site, sql, call):
    site.define(f"""
        from sqlalchemy import create_engine, orm, text

        url = os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:")
        Session = orm.scoped_session(orm.sessionmaker(create_engine(url)))

        cache = []

        class Migration(orm.declarative_base()):
            __tablename__ = "queuety_migrations"
            version: orm.Mapped[int] = orm.mapped_column(primary_key=True)

        class State(orm.declarative_base()):
            __tablename__ = "queuety_queue_states"
            queue: orm.Mapped[str] = orm.mapped_column(primary_key=True)

        def reads():
            cache.append(Session.get(Migration, 1))
            Session.add(State(queue="never flushed"))

        {call}

        @app.job(max_attempts=1)
        def writes(name: str):
            Session.execute(text(f"INSERT INTO queuety_queue_states (queue) VALUES ('{{name}}')"))
            note("wrote", is_cached="version" in vars(cache[0]), held=len(list(Session())))
            assert name == "good"
            Session.commit()
    """)
    site.dispatch_many("writes", [{"name": "bad"}, {"name": "good"}])
    site.run("work", "--max-jobs=2")
    first, _ = site.notes("wrote")
    assert (first["is_cached"], first["held"]) == (True, 0)
    assert sql.column("SELECT queue FROM queuety_queue_states") == ["good"]


@pytest.mark.parametrize("stop", ["timeout", "cancel"])
def test_the_alarm_stops_the_job_and_not_whichever_task_is_running(site, sql, stop):
    site.define(f"""
        async def busy():
            while True:
                time.sleep(0.02)
                await asyncio.sleep(0)

        tasks = []

        @app.on_worker_start
        async def hook():
            tasks.append(asyncio.create_task(busy()))

        @app.job(timeout={0.3 if stop == "timeout" else 60}, max_attempts=1)
        async def crawl():
            try:
                note("start")
                await asyncio.gather(busy(), busy(), return_exceptions=True)
            finally:
                note("end", hook_runs=not tasks[0].done())
    """)
    job_id = site.dispatch("crawl")
    site.start("work")
    site.await_notes("start")
    if stop == "cancel":
        site.producer.jobs.cancel(job_id)
    assert site.await_notes("end")[0]["hook_runs"]


def test_a_cancelled_job_that_wraps_the_error_keeps_its_limit_while_its_thread_runs(site):
    site.define("""
        @app.job(concurrency_limit=1)
        def convert():
            def work():
                with noted():
                    wait_for()

            threading.Thread(target=work).start()
            try:
                wait_for()
            except Exception as error:
                note("told")
                raise RuntimeError from error
    """)
    first, _ = site.dispatch("convert"), site.dispatch("convert")
    site.start("work")
    site.await_notes("start")
    site.producer.jobs.cancel(first)
    site.await_notes("told")
    throughout(0.7, lambda: len(site.notes("start")) == 1)
    site.release()
    site.await_notes("end", 2)


def test_anyios_idle_thread_is_no_leftover(site, sql):
    site.define("""
        import anyio

        @app.job(timeout=0.2, max_attempts=1)
        async def late():
            await anyio.to_thread.run_sync(time.sleep, 0.4)
    """)
    job_id = site.dispatch("late")
    site.run("flush")
    assert sql.state(job_id) == ("buried", 1)
    assert "killed" not in site.producer.jobs.get(job_id).error
