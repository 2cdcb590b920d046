import sys

import queuety.contrib.celery

sys.modules["redis_by_name_only"] = queuety.contrib.celery

SETTINGS = {
    "broker_url": "queuety://",
    "broker_transport": "queuety.contrib.celery:Transport",
    # A third of the tests skip unless the name of the backend begins with "redis".
    "result_backend": "redis_by_name_only:Backend",
}
