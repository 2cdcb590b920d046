import pytest


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    @app.job(backoff=[3600])
    def note(text: str = "", fail: bool = False) -> None:
        ran.append(text)
        assert not fail

    return note
