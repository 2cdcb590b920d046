# A tag such as v0.1.0 publishes both images and the chart. The repository's variable REGISTRY names where
# (a host and a path), and its secrets REGISTRY_USER and REGISTRY_PASSWORD log in there.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  publish:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Hold the tag against the package and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "__version__ = \"$version\"" worker/queuety/version.py
          grep -Fx "version: $version" charts/queuety/Chart.yaml
          grep -Fx "appVersion: $version" charts/queuety/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"

      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          host=${REGISTRY%%/*}
          printenv PASSWORD | docker login "${host:?set the variable REGISTRY}" --username "$LOGIN" --password-stdin
          printenv PASSWORD | helm registry login "$host" --username "$LOGIN" --password-stdin

      - name: Publish the images
        run: |
          for image in worker operator; do
            docker buildx build --push --platform linux/amd64,linux/arm64 \
              --file "$image/Dockerfile" --tag "$REGISTRY/queuety-$image:$VERSION" .
          done

      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|repository: queuety-operator|repository: $REGISTRY/queuety-operator|" charts/queuety/values.yaml
          helm package charts/queuety
          helm push "queuety-$VERSION.tgz" "oci://$REGISTRY/charts"
