{{- if and (include "queuety.web.enabled" .) ((.Values.web).ingress).enabled }}
{{- $ingress := .Values.web.ingress }}
{{- $host := required "the dashboard's Ingress needs a host name; set web.ingress.host" $ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "queuety.web.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "queuety.web.name" . }}
                port: {name: http}
{{- end }}
