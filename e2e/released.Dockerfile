# The operator and the worker of the released commit, over today's dependencies.
FROM queuety-operator:e2e
COPY worker/queuety /released/queuety
COPY operator/queuety_operator /released/queuety_operator
ENV PYTHONPATH=/released
WORKDIR /app
