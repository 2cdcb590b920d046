# From the repository's root, once the worker image is built: docker build -t django-shop:1 examples/django_shop
ARG BASE=queuety-worker
FROM ${BASE}

USER root
RUN pip install --no-cache-dir 'django==5.2.*' django-tasks
USER 65532:65532

ENV DJANGO_SETTINGS_MODULE=shop.settings QUEUETY_APP=queuety.contrib.django:app
COPY manage.py ./
COPY shop shop
COPY orders orders
COPY billing billing
