{{- /* After an upgrade with --reuse-values, `web` may be missing, or hold only what was set since. */ -}}
{{- define "queuety.web.enabled" -}}
{{- if (.Values.web).enabled }}yes{{ end -}}
{{- end -}}

{{- define "queuety.web.name" -}}
{{- include "queuety.name" . | trunc 59 | trimSuffix "-" }}-web
{{- end -}}

{{- /* A name of its own keeps these pods out of the operator's Deployment, Service and monitor. */ -}}
{{- define "queuety.web.selector" -}}
app.kubernetes.io/name: queuety-web
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "queuety.web.labels" -}}
{{ include "queuety.web.selector" . }}
{{ include "queuety.releaseLabels" . }}
{{- end -}}

{{- define "queuety.web.metadata" -}}
name: {{ include "queuety.web.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "queuety.web.labels" . | nindent 2 }}
{{- end -}}

{{- /* The container's variables, given the values under `web`. */ -}}
{{- define "queuety.web.env" -}}
{{- $database := .database | default dict }}
{{- if not (or .passwordSecretRef .viewerPasswordSecretRef) }}
{{- fail "the dashboard needs a password; put one in a Secret, and set web.passwordSecretRef.name and .key" }}
{{- end }}
{{- if not $database.urlSecretRef }}
{{- fail "the dashboard needs a database; put its URL in a Secret, and set web.database.urlSecretRef.name and .key" }}
{{- end }}
{{- $secrets := dict
  "QUEUETY_WEB_PASSWORD" .passwordSecretRef
  "QUEUETY_WEB_VIEWER_PASSWORD" .viewerPasswordSecretRef -}}
- {name: QUEUETY_TABLE_PREFIX, value: {{ dig "tablePrefix" "queuety_" $database | quote }}}
- {name: QUEUETY_DATABASE_URL_FILE, value: /var/run/queuety-login/url}
{{- if $database.passwordSecretRef }}
- {name: QUEUETY_DATABASE_PASSWORD_FILE, value: /var/run/queuety-login/password}
{{- end }}
{{- if $database.caSecretRef }}
- {name: QUEUETY_DATABASE_CA, value: /var/run/queuety/ca.crt}
{{- end }}
{{- if and (.ingress).enabled (not (contains "QUEUETY_WEB_PROXIES" (toJson .env))) }}
- {name: QUEUETY_WEB_PROXIES, value: "1"}
{{- end }}
{{- range $name, $ref := $secrets }}
{{- if $ref }}
- {name: {{ $name }}, valueFrom: {secretKeyRef: {{ toJson $ref }}}}
{{- end }}
{{- end }}
{{- range .env }}
{{- if or (hasKey $secrets .name) (regexMatch "^QUEUETY_(TABLE_PREFIX|DATABASE_(CA|(URL|PASSWORD)(_FILE)?))$" .name) }}
{{- fail (printf "web.env may not set %s; use web.database, web.passwordSecretRef or web.viewerPasswordSecretRef" .name) }}
{{- end }}
- {{ toJson . }}
{{- end }}
{{- end -}}
