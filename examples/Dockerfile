# From the repository's root, once the worker image is built: docker build -t shop-worker:1 examples
ARG BASE=queuety-worker
FROM ${BASE}

# An app with dependencies installs them here:
#   USER root
#   RUN pip install --no-cache-dir requests
#   USER 65532:65532
COPY shop.py ./
