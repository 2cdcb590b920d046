"""The dashboard, for superusers: `path("queue/", include("queuety.contrib.django.urls"))`."""

from django.urls import path

from queuety.contrib.django.dashboard import Dashboard
from queuety.contrib.django.project import app

app_name = "queuety"

_view = Dashboard(app).as_view()
urlpatterns = [path("", _view, name="dashboard"), path("<path:page>", _view, name="dashboard")]
