{{- if include "queuety.elects" . }}
# The chart makes it, so that the operator needs no right to create Leases.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "queuety.metadata" . | nindent 2 }}
{{- end }}
