from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.http import HttpResponse
from django.urls import include, path

from shop import jobs, tasks


@transaction.atomic
def plain(request, name):
    jobs.place.dispatch(name)
    tasks.place.enqueue(name)
    transaction.set_rollback(name == "lost")
    return HttpResponse()


async def asynchronous(request, name):
    async def dispatch():
        await jobs.place.adispatch(name)
        await tasks.place.aenqueue(name)

    @transaction.atomic
    def in_a_transaction():
        async_to_sync(dispatch)()
        transaction.set_rollback(name == "lost")

    await (dispatch() if name == "bare" else sync_to_async(in_a_transaction)())
    return HttpResponse()


urlpatterns = [
    path("plain/<name>", plain),
    path("async/<name>", asynchronous),
    path("tools/queue/", include("queuety.contrib.django.urls")),
]
