{{- if include "queuety.web.enabled" . }}
{{- $web := .Values.web }}
{{- $ca := ($web.database).caSecretRef }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "queuety.web.metadata" . | nindent 2 }}
spec:
  replicas: {{ $web.replicaCount | default 1 }}
  selector:
    matchLabels:
      {{- include "queuety.web.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "queuety.web.labels" . | fromYaml) ($web.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $web.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # The Service queuety-web would otherwise inject variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $field := list "nodeSelector" "affinity" "topologySpreadConstraints" "tolerations" "priorityClassName" }}
      {{- with get $web $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: web
          image: {{ include "queuety.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [queuety]
          args: [web, --host=0.0.0.0, --port=8080]
          env:
            {{- include "queuety.web.env" $web | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          # /healthz needs no database: while that is away, the dashboard is there to say so.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Patient, since pages that wait for a silent database can take every thread for a while.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          {{- with $web.resources }}
          resources: {{ toJson . }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: database-login, mountPath: /var/run/queuety-login, readOnly: true}
            {{- if $ca }}
            - {name: database-ca, mountPath: /var/run/queuety, readOnly: true}
            {{- end }}
      volumes:
        # The server spools large pages here. On disk, it would keep the cluster autoscaler from the node.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        # Unlike variables, these files follow their Secrets when a password is rotated.
        - name: database-login
          projected:
            sources:
              {{- range $path, $ref := dict "url" ($web.database).urlSecretRef "password" ($web.database).passwordSecretRef }}
              {{- if $ref }}
              - secret: {name: {{ quote $ref.name }}, items: [{key: {{ quote $ref.key }}, path: {{ $path }}}]}
              {{- end }}
              {{- end }}
        {{- with $ca }}
        - name: database-ca
          secret:
            secretName: {{ quote .name }}
            items:
              - {key: {{ quote .key }}, path: ca.crt}
        {{- end }}
{{- end }}
