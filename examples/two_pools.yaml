# One image and one database, with a pool for each kind of work. It needs the Secret of queuetypool.yaml.
# A job names its queue: @app.job(queue="images").
apiVersion: queuety.io/v1alpha1
kind: QueuetyPool
metadata:
  name: shop-mail
spec:
  image: shop-worker:1
  app: shop:app
  queues: [default]
  database:
    urlSecretRef: {name: shop-db, key: url}
    maxConnections: 40
  # Jobs that mostly wait: many at once in a small pod, which is always there.
  minReplicas: 1
  maxReplicas: 4
  concurrency: 50
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 256Mi}
---
apiVersion: queuety.io/v1alpha1
kind: QueuetyPool
metadata:
  name: shop-images
spec:
  image: shop-worker:1
  app: shop:app
  queues: [images]
  database:
    urlSecretRef: {name: shop-db, key: url}
    maxConnections: 60
  # Jobs that compute: one at a time in a large pod, and no pod while there are none.
  minReplicas: 0
  maxReplicas: 10
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
