import pytest


@pytest.fixture
def site(site):
    """Its jobs `task` and `atask` are twins: a plain and an async one."""
    site.define("""
        import asyncio, threading
        from queuety.middleware import *

        async def await_file(name):
            while not Path(name).exists():
                await asyncio.sleep(0.02)

        @app.job(failed=on_failed, backoff=[0])
        async def atask(seconds: float = 0, until: str = "", fail: bool = False, tag=None):
            with noted(tag=tag):
                if fail:
                    raise RuntimeError("it broke")
                await asyncio.sleep(seconds)
                if until:
                    await await_file(until)
    """)
    return site


@pytest.fixture(params=["task", "atask"])
def handler(request):
    return request.param
