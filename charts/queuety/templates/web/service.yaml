{{- if include "queuety.web.enabled" . }}
{{- $service := .Values.web.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  {{- include "queuety.web.metadata" . | nindent 2 }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector:
    {{- include "queuety.web.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ $service.port | default 80 }}, targetPort: http}
{{- end }}
