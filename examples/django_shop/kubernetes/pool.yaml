# Apply it after migrate.yaml has run.
apiVersion: queuety.io/v1alpha1
kind: QueuetyPool
metadata:
  name: django-shop
spec:
  image: django-shop:1  # built from ../Dockerfile
  database:
    urlSecretRef: {name: shop-db, key: url}  # shop/settings.py reads it too
    migrate: false
    maxConnections: 100  # the ORM's connections count, one for each slot
  minReplicas: 0
  maxReplicas: 5
  concurrency: 10
  release:
    canarySeconds: 300
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
