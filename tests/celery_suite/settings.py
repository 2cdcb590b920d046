import sys

from celery.backends.base import BaseKeyValueStoreBackend

import queuety.contrib.celery

# A third of the tests skip unless the name of the backend begins with "redis", and three unless it is a store
# of keys and values. So it is both, in name only.
sys.modules["redis_by_name_only"] = sys.modules[__name__]


class Backend(queuety.contrib.celery.Backend, BaseKeyValueStoreBackend):
    pass


SETTINGS = {
    "broker_url": "queuety://",
    "broker_transport": "queuety.contrib.celery:Transport",
    "result_backend": "redis_by_name_only:Backend",
}
