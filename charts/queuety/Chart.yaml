apiVersion: v2
name: queuety
description: The operator that runs and sizes pools of Queuety workers
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
keywords: [queue, jobs, mysql, autoscaling, operator]
