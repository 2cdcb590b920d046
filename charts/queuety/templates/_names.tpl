{{- define "queuety.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "queuety.selector" -}}
app.kubernetes.io/name: queuety-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "queuety.labels" -}}
{{ include "queuety.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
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
