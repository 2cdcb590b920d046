import re

from support.release import ROOT


def test_the_guide_works_when_followed_in_a_project_that_has_no_queue_yet(make_project, empty_schema):
    project = make_project(empty_schema, ROOT / "examples/django_shop")
    for name, unwanted in {
        "shop/settings.py": r'.*(queuety|"billing").*',
        "shop/urls.py": ".*queuety.*",
        **dict.fromkeys(("orders/jobs.py", "orders/checkout.py", "orders/tests.py"), ".+"),
    }.items():
        (project.directory / name).write_text(re.sub(unwanted, "", (project.directory / name).read_text()))
    blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/how-to/django.md").read_text(), re.S | re.M)
    for block in blocks:
        name, _, code = block.partition("\n")
        project.write(name.removeprefix("# "), code.replace("from django.tasks", "from django_tasks"))
    assert re.search(r"Ran 3 tests.*\n\nOK", project.manage("test", "--noinput", "orders"))
