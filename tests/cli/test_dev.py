import re
import signal

import httpx

from tests.harness.site import Site, is_running
from tests.harness.waiting import eventually


def test_dev_serves_its_directory_keeps_its_data_and_leaves_nothing_running(tmp_path):
    (directory := tmp_path / "my project").mkdir()
    site = Site(directory, None)
    try:
        dev = site.start("dev")
        eventually(lambda: "serves default" in dev.log, 60)
        assert "already runs" in site.run("dev", expect=1).stderr
        site.run("dispatch", "task", '--payload={"seconds": 0.5}', app=None)
        site.await_notes("start")
        site.run("dispatch", "task", "--queue=later")
        dashboard = eventually(lambda: re.search(r"The dashboard is at (\S+)\n", dev.log))[1]
        assert "later" in httpx.get(f"{dashboard}queues", trust_env=False).text
        family = dev.family()
        dev.process.send_signal(signal.SIGINT)
        assert dev.wait() == 0
        assert site.notes("end")
        assert not any(is_running(process.pid) for process in family)
        assert "start `queuety dev`" in site.run("status", expect=1).stderr

        dev = site.start("dev", "--queue=later")
        site.await_notes("end", 2, timeout=60)
        family = dev.family()
        dev.process.kill()
        eventually(lambda: not any(is_running(process.pid) for process in family))
    finally:
        site.close()


def test_dev_refuses_to_ignore_a_url(site):
    assert "QUEUETY_DATABASE_URL names another database" in site.run("dev", expect=2).stderr
