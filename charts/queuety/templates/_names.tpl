{{- define "queuety.name" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name -}}
{{- $name := contains $chart .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $chart) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "queuety.image" -}}
{{- /* A values file gives a tag of digits as a float, which would print with an exponent. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- printf "%s:%v" .Values.image.repository (kindIs "string" $tag | ternary $tag (int64 $tag)) -}}
{{- end -}}

{{- /* Each of these two is empty for no. A value may be missing after an upgrade with --reuse-values. */ -}}
{{- define "queuety.readsNodes" -}}
{{- if kindIs "bool" .Values.readNodes | ternary .Values.readNodes (empty .Values.watchNamespaces) }}yes{{ end -}}
{{- end -}}

{{- define "queuety.elects" -}}
{{- if gt (.Values.replicaCount | default 1 | int) 1 }}yes{{ end -}}
{{- end -}}

{{- /* The operator creates it, since Argo CD applies no Lease. */ -}}
{{- define "queuety.lease" -}}
{{- include "queuety.name" . }}-leader
{{- end -}}

{{- define "queuety.selector" -}}
app.kubernetes.io/name: queuety-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "queuety.releaseLabels" -}}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "queuety.labels" -}}
{{ include "queuety.selector" . }}
{{ include "queuety.releaseLabels" . }}
{{- end -}}

{{- define "queuety.metadata" -}}
name: {{ include "queuety.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "queuety.labels" . | nindent 2 }}
{{- end -}}

{{- define "queuety.monitoringMetadata" -}}
{{ include "queuety.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
