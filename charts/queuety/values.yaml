# The operator's image, built from operator/Dockerfile.
image:
  repository: queuety-operator
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces whose pools are served. With none, all are, through a ClusterRole.
# With some, the operator gets a Role in each and nothing cluster-wide.
watchNamespaces: []

# Whether the operator may read nodes, which a pool's protectJobs needs. That is a cluster-wide right.
# Unset, it may unless watchNamespaces is set.
readNodes: null

# With 2, one operator acts and the other stands by.
replicaCount: 1

nameOverride: ""
fullnameOverride: ""

crds:
  # Install and upgrade the QueuetyPool definition. Uninstalling never removes it.
  install: true

logLevel: info

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
env: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
topologySpreadConstraints: []
tolerations: []
priorityClassName: ""

# The operator's and the workers' pods always carry prometheus.io/* scrape annotations. The first
# three below need the Prometheus Operator's definitions.
monitoring:
  serviceMonitor: false  # scrape the operator
  podMonitor: false      # scrape worker pods
  rules: false           # files/alerts.yaml as a PrometheusRule
  dashboard: false       # files/dashboard.json as a ConfigMap for Grafana's sidecar
  labels: {}             # added to all four, for your Prometheus to select them by

# The web dashboard for one database, from the operator's image.
# Each ...SecretRef is {name, key} of a Secret in the release's namespace.
web:
  enabled: false
  replicaCount: 1
  # At least one of these two is required.
  passwordSecretRef: {}        # the login that may change things
  viewerPasswordSecretRef: {}  # the login that only reads
  database:
    urlSecretRef: {}           # required
    passwordSecretRef: {}      # overrides the URL's password
    caSecretRef: {}            # the server's CA in PEM
    tablePrefix: queuety_
  service:
    type: ClusterIP
    port: 80
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  topologySpreadConstraints: []
  tolerations: []
  priorityClassName: ""
