# From the repository's root: docker build -f operator/Dockerfile -t queuety-operator .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv /opt/queuety
# Dependencies first, so that a change to the source keeps this layer. The chart runs the dashboard from here too.
COPY pyproject.toml ./
RUN python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
        extras = p["optional-dependencies"]; \
        print(*p["dependencies"], *extras["operator"], *extras["web"], sep="\n")' > requirements.txt \
    && /opt/queuety/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
RUN /opt/queuety/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
COPY --from=build /opt/queuety /opt/queuety
RUN useradd --uid 65532 --user-group --no-create-home --home-dir /tmp queuety
# Each pool has a thread, and glibc would give each thread a heap of its own.
ENV PATH=/opt/queuety/bin:$PATH PYTHONUNBUFFERED=1 MALLOC_ARENA_MAX=2
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["queuety-operator"]
CMD ["serve"]
