{{- define "queuety.rules" -}}
- apiGroups: [queuety.io]
  resources: [queuetypools]
  verbs: [get, list, watch]
- apiGroups: [queuety.io]
  resources: [queuetypools/status]
  verbs: [patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch]
# To set the deletion cost of retired pods.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, patch]
# No list and no watch: a Secret is read only by the name that a pool gives.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# To report a second autoscaler on the same Deployment.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "queuety.metadata" . | nindent 2 }}
{{- $name := printf "%s:%s" .Release.Namespace (include "queuety.name" .) }}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "queuety.labels" $ | nindent 4 }}
rules:
  {{- include "queuety.rules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "queuety.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "queuety.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
