# Django's migrate also creates and upgrades Queuety's tables. Run it before each release of the pool:
#   kubectl create secret generic shop-db --from-literal=url='mysql://USER:PASSWORD@HOST/DATABASE'
#   kubectl replace --force -f migrate.yaml && kubectl wait job/shop-migrate --for=condition=Complete
#   kubectl apply -f pool.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: shop-migrate
  annotations:  # in a chart, or under Argo CD, it then runs first by itself
    helm.sh/hook: pre-install,pre-upgrade
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: django-shop:1
          command: [python, manage.py, migrate, --no-input]
          env:
            - name: QUEUETY_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: shop-db, key: url}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
