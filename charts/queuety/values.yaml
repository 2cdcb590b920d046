# The operator's image, built from operator/Dockerfile.
image:
  repository: queuety-operator
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces whose pools are served. With none, all are, through a ClusterRole.
# With some, the operator gets a Role in each and nothing cluster-wide.
watchNamespaces: []

crds:
  # Install and upgrade the QueuetyPool definition. Uninstalling never removes it.
  install: true

logLevel: info

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""

# Pods always carry prometheus.io/* scrape annotations. The first three below need the
# Prometheus Operator's definitions.
monitoring:
  serviceMonitor: false  # scrape the operator
  podMonitor: false      # scrape worker pods
  rules: false           # files/alerts.yaml as a PrometheusRule
  dashboard: false       # files/dashboard.json as a ConfigMap for Grafana's sidecar
  labels: {}             # added to all four, for your Prometheus to select them by
