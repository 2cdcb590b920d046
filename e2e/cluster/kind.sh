#!/usr/bin/env bash
# The test cluster on kind, for Linux with a Docker engine. e2e/run describes the commands.
set -euo pipefail

NAME=queuety-e2e
export KUBECONFIG=${E2E_STATE:?}/kubeconfig # never the caller's own

cmd_debian_packages() { :; }
cmd_conda_packages() { echo kubernetes-kind; }
cmd_base_image() { echo python:3.11-slim; }
cmd_build() { docker build -t "$@"; }
cmd_load() { kind load docker-image --name "$NAME" "$@"; }
cmd_down() { kind delete cluster --name "$NAME"; }

cmd_up() {
  cmd_down
  kind create cluster --name "$NAME" --wait 3m
}

# Pods reach this machine at the gateway of their node's Docker network.
cmd_run() {
  E2E_HOST_IP=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' "$NAME-control-plane") "$@"
}

"cmd_${1//-/_}" "${@:2}"
