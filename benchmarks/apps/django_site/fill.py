"""Makes the tables and enqueues tasks: python -m benchmarks.apps.django_site.fill COUNT SECONDS"""

import sys

import django
from django.core.management import call_command
from django.db import transaction


def main() -> None:
    django.setup()
    from benchmarks.apps.django_site.tasks import wait

    call_command("migrate", verbosity=0)
    with transaction.atomic():
        for number in range(int(sys.argv[1])):
            wait.enqueue(number, float(sys.argv[2]))


if __name__ == "__main__":
    main()
