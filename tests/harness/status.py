from queuety.admin.health import verdict


def concerns(app):
    """The lines of the verdict on health."""
    return [each.text for each in verdict(app.queues.overview())]
