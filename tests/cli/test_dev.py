import re
import signal

import httpx

from support.waiting import eventually
from tests.harness.site import Site, is_running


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


def test_a_worker_warns_of_a_schedules_queue_that_it_does_not_serve(site):
    site.define('app.schedule(task, every=300, queue="tick")')
    site.define('\napp.workflow("w").then(app.job(lambda: None, name="a").options(queue="step"))')
    assert "tick,step,default" in site.run("work", "--once").stderr


def test_dev_refuses_to_ignore_a_url(site):
    assert "QUEUETY_DATABASE_URL names another database" in site.run("dev", expect=2).stderr


def test_dev_serves_a_schedules_queue_reloads_outlasts_a_syntax_error_and_lets_jobs_finish(tmp_path):
    site = Site(tmp_path, None)
    try:
        site.define("""
            import pathlib

            @app.job
            def version():
                note("version", number=1)

            @app.job(max_attempts=1)
            def patient():
                note("began")
                while not pathlib.Path("go").exists():
                    time.sleep(0.02)
                note("finished")

            app.schedule(task, {"tag": "tick"}, every=1, queue="tick")
        """)
        dev = site.start("dev", "--web-port=0")
        site.await_notes("end", tag="tick", timeout=60)
        (server,) = (process for process in dev.family() if process.name() in ("mariadbd", "mysqld"))
        site.run("dispatch", "patient")
        site.await_notes("began")

        source = (module := tmp_path / "site_jobs.py").read_text()
        module.write_text(f"{source}\ndef broken(")
        eventually(lambda: "starts again when a file changes" in dev.log)
        assert "SyntaxError" in dev.log
        site.run("dispatch", "version", app=None)
        module.write_text(source.replace("number=1", "number=2"))
        assert site.await_notes("version")[0]["number"] == 2
        assert is_running(server.pid)

        dev.process.send_signal(signal.SIGINT)
        eventually(lambda: dev.log.count("finishing running jobs") == 2)
        site.release()
        assert dev.wait() == 0
        assert [len(site.notes(event)) for event in ("began", "finished")] == [1, 1]
        assert re.search(r"handler=patient .*attempt=1 completed", dev.log)
    finally:
        site.close()
