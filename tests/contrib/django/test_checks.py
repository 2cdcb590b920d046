import pytest


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("QUEUETY['WORKER_CONCURENCY'] = 2", "did you mean WORKER_CONCURRENCY?"),
        (
            "QUEUETY['DATABASE_URL'] = f'mysql://a:{os.environ[\"DB_PASSWORD\"]}@b/c'",
            "put the database in DATABASES",
        ),
        ("QUEUETY['MIDDLEWARE'] = ['shop.jobs.Nothing']", "MIDDLEWARE cannot be loaded"),
        ("DATABASES['default']['OPTIONS'] = {'ssl': {'ca': 'no.pem'}}", "cannot load the CA file no.pem"),
        ("DATABASES['default']['AUTOCOMMIT'] = False", "turns AUTOCOMMIT off"),
        ("import sys; sys.modules['django_tasks'] = None; INSTALLED_APPS.pop()", "install django-tasks"),
    ],
)
def test_a_setting_that_cannot_be_used_is_an_error(project, setting, message):
    project.write("settings.py", setting)
    output = project.manage("check", expect=1)
    assert message in output
    assert "Traceback" not in output


def test_each_mistake_is_listed_and_keeps_a_worker_from_starting(project):
    project.write("settings.py", "DATABASES['default']['ENGINE'] = 'django.db.backends.sqlite3'")
    project.write("settings.py", "TASKS['patient']['OPTIONS']['RETRIES'] = 1")
    project.write("settings.py", "QUEUETY['RESOURCE_QUEUE_COST_BUDGETS'] = {'mial': 1}")
    project.write("shop/tasks.py", "@tasks.task(queue_name='mails')\ndef lost(): pass")
    project.write(
        "shop/tasks.py", "@tasks.task(priority=1)\ndef a(): pass\n@tasks.task(priority=2)\ndef b(): pass"
    )
    output = project.manage("check", expect=1)
    for message in (
        "has the engine django.db.backends.sqlite3, and Queuety needs MySQL or MariaDB",
        "in TASKS['patient'], there is no option RETRIES",
        "the task shop.tasks.lost has the unknown queue mails",
        "the queue mial, which no job or task names; did you mean mail?",
        "have the priorities 1 and 2, which count as equal",
    ):
        assert message in output
    (line,) = project.manage("queuety", "work", expect=2).splitlines()
    assert "needs MySQL or MariaDB" in line


def test_a_pool_that_watches_another_database_is_refused(project, sql):
    pool = {"QUEUETY_POOL": "shop/workers", "QUEUETY_DATABASE_URL": f"{sql.url}_other"}
    assert "make them agree" in project.manage("queuety", "work", expect=2, **pool)
