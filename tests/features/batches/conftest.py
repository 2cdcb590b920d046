import pytest


@pytest.fixture
def called():
    """Each callback that has run, with the counts that it saw."""
    return []


@pytest.fixture
def broken():
    """The numbers that `double` fails on."""
    return set()


@pytest.fixture
def double(app, broken):
    @app.job(store_result=True, max_attempts=1)
    def double(n: int = 0) -> int:
        assert n not in broken
        return 2 * n

    return double


@pytest.fixture
def new_batch(app, called):
    def callback(name):
        def run(batch_id: int) -> None:
            found = app.batches.get(batch_id)
            called.append((name, found.pending, found.completed, found.buried, found.cancelled))

        return app.job(run, name=name)

    callbacks = {"on_success": callback("success"), "on_finish": callback("finish")}
    return lambda: app.batch("import é😀", **callbacks)


@pytest.fixture
def dispatch(new_batch, double):
    def dispatch(members, connection=None, **options):
        batch = new_batch()
        batch.add_many(double, ({"n": n} for n in range(members)), **options)
        return batch.dispatch(connection=connection)

    return dispatch
