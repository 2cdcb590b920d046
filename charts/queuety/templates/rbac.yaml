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
# To set the deletion cost of retired pods, and to mark pods for drains and node autoscalers.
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
{{- if include "queuety.readsNodes" . }}
# For protectJobs.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [create, patch, delete]
{{- end }}
{{- end -}}

{{- /* A role with its binding, from the chart's context, a name, a namespace or none, and the rules. */ -}}
{{- define "queuety.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "queuety.labels" .chart | nindent 4 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "queuety.labels" .chart | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "queuety.name" .chart }}
    namespace: {{ .chart.Release.Namespace | quote }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "queuety.metadata" . | nindent 2 }}
{{- $name := printf "%s:%s" .Release.Namespace (include "queuety.name" .) }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "queuety.grant" (dict "chart" $ "name" $name "namespace" . "rules" (include "queuety.rules" $)) }}
{{- end }}
{{- if include "queuety.readsNodes" . }}
{{- $rules := `- {apiGroups: [""], resources: [nodes], verbs: [get]}` }}
{{- include "queuety.grant" (dict "chart" . "name" (print $name ":nodes") "rules" $rules) }}
{{- end }}
{{- if include "queuety.elects" . }}
{{- $rules := printf "- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%q], verbs: [get, create, patch]}" (include "queuety.lease" .) }}
{{- include "queuety.grant" (dict "chart" . "name" (print $name ":lease") "namespace" .Release.Namespace "rules" $rules) }}
{{- end }}
