ARG BASE=queuety-worker
FROM ${BASE}
USER root
RUN pip install --no-cache-dir 'celery==5.7.*'
USER 65532:65532
