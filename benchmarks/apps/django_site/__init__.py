"""One Django project, on Queuety or on the database backend of django-tasks."""
