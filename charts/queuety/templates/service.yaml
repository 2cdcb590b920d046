apiVersion: v1
kind: Service
metadata:
  {{- include "queuety.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "queuety.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
