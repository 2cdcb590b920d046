# For a cluster with no operator. Each run recovers, ticks the schedules, and works the queue off.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: shop-flush
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 320
          containers:
            - name: flush
              image: shop-worker:1
              command: [queuety, --app, "shop:app", flush, --max-time=55]
              env:
                - name: QUEUETY_DATABASE_URL
                  valueFrom:
                    secretKeyRef: {name: shop-db, key: url}
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
