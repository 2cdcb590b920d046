import re
from unittest.mock import patch
from urllib.parse import urlencode

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.test import AsyncClient, Client, TransactionTestCase
from django.urls import reverse

from queuety.contrib.django import app
from shop import jobs, tasks

FORM = "application/x-www-form-urlencoded"


class Dashboard(TransactionTestCase):
    def test_only_superusers_are_let_in(self):
        assert reverse("queuety:dashboard") == "/tools/queue/"
        assert self.client.get("/tools/queue/").url == "/accounts/login/?next=/tools/queue/"
        self.client.force_login(User.objects.create(username="bob", is_staff=True))
        assert self.client.get("/tools/queue/jobs").status_code == 403

    def test_it_reads_and_changes_under_wsgi_and_asgi(self):
        ada = User.objects.create(username="ada", is_superuser=True)
        for kind, adapt in ((Client, lambda call: call), (AsyncClient, async_to_sync)):
            (client := kind(enforce_csrf_checks=True)).force_login(ada)
            get, post, job_id = adapt(client.get), adapt(client.post), jobs.place.dispatch("one")
            page = get(f"/tools/queue/jobs/{job_id}").content.decode()
            style = get(re.search(r'href="(/tools/queue/static/[^"]+\.css[^"]*)"', page)[1])
            assert style["Content-Type"].startswith("text/css") and style.content
            cookie, action = client.cookies["queuety_csrf"], f"/tools/queue/jobs/{job_id}/cancel"
            assert (cookie["path"], cookie["httponly"], cookie["samesite"]) == ("/tools/queue", True, "Lax")
            assert action in page and post(action, "", content_type=FORM).status_code == 403
            form = re.findall(
                r'name="(\w+)" value="(.*?)"', re.search(f'action="{action}".*?</form>', page, re.S)[0]
            )
            with self.assertLogs("queuety.web") as logs:
                done = post(action, urlencode(form), content_type=FORM)
            assert done["Location"].startswith("/tools/queue/") and "ada" in logs.output[0]
            assert app.jobs.get(job_id).status == "cancelled"

    def test_a_tasks_positional_secret_is_masked(self):
        self.client.force_login(User.objects.create(username="ada", is_superuser=True))
        job_id = int(tasks.sign_in.enqueue("grace", "hunter2").id)
        for url in "/tools/queue/jobs", f"/tools/queue/jobs/{job_id}":
            page = self.client.get(url).content.decode()
            assert ("grace" in page, "hunter2" in page) == (True, False)

    def test_it_says_when_its_extra_is_missing(self):
        self.client.force_login(User.objects.create(username="ada", is_superuser=True))
        with patch.dict("sys.modules", flask=None):
            assert b"extra `web`" in self.client.get("/tools/queue/").content
            assert [message.id for message in run_checks(tags=["queuety"])] == ["queuety.W001"]
