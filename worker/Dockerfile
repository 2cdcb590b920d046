# From the repository's root: docker build -f worker/Dockerfile -t queuety-worker .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv /opt/queuety
# Dependencies first, so that a change to the source keeps this layer.
COPY pyproject.toml ./
RUN python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
        print(*p["dependencies"], sep="\n")' > requirements.txt \
    && /opt/queuety/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
RUN /opt/queuety/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
COPY --from=build /opt/queuety /opt/queuety
RUN useradd --uid 65532 --user-group --no-create-home --home-dir /tmp queuety
ENV PATH=/opt/queuety/bin:$PATH PYTHONUNBUFFERED=1
# A cluster may assign another user id, which has no name and no home. Libraries read these first.
ENV USER=queuety HOME=/tmp
WORKDIR /app
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["queuety"]
CMD ["work", "--workers=1"]
