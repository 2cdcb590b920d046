groups:
  - name: queuety
    rules:
      - alert: QueuetyBacklogOld
        expr: >-
          max by (namespace, pool) (queuety_pool_wait_for_worker_seconds) > 600
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.namespace }}/{{ $labels.pool }} has waited over 10 minutes."
          description: "kubectl get queuetypool gives the reason for the pool's size."

      - alert: QueuetyJobsBuried
        expr: >-
          max by (namespace, pool) (queuety_pool_buried_jobs) > 0
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has buried jobs: {{ $value }}."
          description: "They have no attempt left. Find the cause, then retry or delete them."

      - alert: QueuetyJobsFailing
        expr: max by (namespace, pool, handler) (queuety_pool_concerns{cause="failing"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.handler }} in {{ $labels.namespace }}/{{ $labels.pool }} is failing."
          description: "The dashboard's Errors page, or queuety log, shows why. If a release began it, roll that back."

      # Each cause that is left out has an alert of its own.
      - alert: QueuetyNeedsAttention
        expr: >-
          max by (namespace, pool, cause) (
            queuety_pool_concerns{severity="problem", cause!~"pool|unserved|unknown_handler|failing|order_key|transaction"}
            or queuety_pool_concerns{cause="unchecked"}
          ) > 0
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.namespace }}/{{ $labels.pool }} has a problem: {{ $labels.cause }}."
          description: "queuety status, or the dashboard, gives the cure. With unchecked, the operator's login may lack a grant."

      - alert: QueuetyOrderKeysBlocked
        expr: >-
          max by (namespace, pool) (queuety_pool_blocked_order_keys) > 0
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has order keys that wait for a buried job: {{ $value }}."
          description: "queuety status names the job. Retry it, or cancel it to go on without it."

      - alert: QueuetyDatabaseUnreachable
        expr: >-
          max by (namespace, pool) (queuety_pool_database_up) == 0
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.namespace }}/{{ $labels.pool }} cannot be read."
          description: "The pool keeps its size. Its DatabaseReachable condition names the cause."

      - alert: QueuetyPoolAtMaximum
        expr: >-
          max by (namespace, pool) (queuety_pool_desired_replicas)
          >= max by (namespace, pool) (queuety_pool_max_replicas)
          and max by (namespace, pool) (queuety_pool_wait_for_worker_seconds) > 60
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} is at its maximum and jobs still wait."
          description: "Raise maxReplicas or workersPerPod, or concurrency if the jobs mostly wait."

      - alert: QueuetyPoolShortOfConnections
        expr: >-
          max by (namespace, pool) (queuety_pool_condition{condition="ConnectionsAvailable"}) == 0
          and max by (namespace, pool) (queuety_pool_wait_for_worker_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has no connections for more pods, and jobs wait."
          description: "Its ConnectionsAvailable condition says whether max_connections or its own budget holds it."

      - alert: QueuetyPoolNotReady
        expr: >-
          max by (namespace, pool) (queuety_pool_condition{condition="Ready"}) == 0
          unless on (namespace, pool) queuety_pool_condition{condition="DatabaseReachable"} == 0
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} is not Ready."
          description: "Its Ready condition names the cause, such as a release whose pods do not start."

      - alert: QueuetyPoolStalled
        expr: max by (namespace, pool) (queuety_pool_condition{condition="Stalled"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The spec of {{ $labels.namespace }}/{{ $labels.pool }} cannot be rolled out."
          description: "Its Stalled condition names the cause, such as a handler that fails on the canary."

      - alert: QueuetyReleaseStuck
        expr: >-
          max by (namespace, pool) (queuety_pool_condition{condition="Progressing", reason=~"RollingOut|PodsFailing|PodsRefused"}) == 1
          unless on (namespace, pool) queuety_pool_condition{condition="Stalled"} == 1
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A release of {{ $labels.namespace }}/{{ $labels.pool }} has not finished in 30 minutes."
          description: "Its new pods do not become Ready. kubectl describe pod says what they wait for."

      - alert: QueuetyUnknownHandler
        expr: >-
          (max by (namespace, pool) (queuety_pool_unknown_jobs) > 0
          or max by (namespace, pool) (queuety_pool_unknown_scheduled_handlers) > 0)
          unless on (namespace, pool) queuety_pool_suspended == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has jobs or stored schedules that its image cannot run."
          description: "queuety status names the handlers. Deploy an image that has them."

      - alert: QueuetyTransactionOpen
        expr: max by (namespace, pool) (queuety_pool_jobs_held_by_transactions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.namespace }}/{{ $labels.pool }} waits for an open transaction."
          description: "queuety status names the job and the connection."

      - alert: QueuetyLogsDropped
        expr: sum by (namespace, pool) (rate(queuety_dropped_log_lines_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.namespace }}/{{ $labels.pool }} drop log lines."
          description: "Nothing reads their output in time. Check the node's logging."

      - alert: QueuetyQueueUnserved
        expr: max by (namespace, pool, queue) (queuety_pool_unserved_jobs) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No pool serves queue {{ $labels.queue }}, which has ready jobs."
          description: "It is in the database of {{ $labels.namespace }}/{{ $labels.pool }}. Add it to a pool's queues."

      - alert: QueuetyOperatorAbsent
        expr: absent(queuety_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Queuety operator is being scraped, or none leads."
          description: "Pools keep their size without it, so one at zero does not wake."

      - alert: QueuetyOperatorNotReconciling
        expr: time() - max by (namespace, pool) (queuety_pool_last_reconcile_timestamp_seconds) > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has not been reconciled for 10 minutes."
          description: "The operator's log says what fails."
