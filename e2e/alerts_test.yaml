# For "promtool test rules". In each case the pool "bad" must alert, late enough, and "good" must not.
rule_files: [../charts/queuety/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an old backlog
    interval: 1m
    input_series:
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="bad"}', values: 0+60x30}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="good"}', values: 30x30}
    alert_rule_test:
      - {alertname: QueuetyBacklogOld, eval_time: 12m}
      - alertname: QueuetyBacklogOld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: A job of shop/bad has waited over 10 minutes.
              description: kubectl get queuetypool gives the reason for the pool's size.

  - name: burials, until they are dealt with
    interval: 1m
    input_series:
      - {series: 'queuety_pool_buried_jobs{namespace="shop",pool="bad"}', values: 0 3x5 0x5}
      - {series: 'queuety_pool_buried_jobs{namespace="shop",pool="good"}', values: 0x12}
    alert_rule_test:
      - alertname: QueuetyJobsBuried
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: "shop/bad has buried jobs: 3."
              description: They have no attempt left. Find the cause, then retry or delete them.
      - {alertname: QueuetyJobsBuried, eval_time: 8m}

  - name: the verdict's problems, each in one alert, and not its warnings
    interval: 1m
    input_series:
      - {series: 'queuety_pool_concerns{namespace="shop",pool="bad",severity="problem",cause="failing",handler="charge"}', values: 1x9}
      - {series: 'queuety_pool_concerns{namespace="shop",pool="bad",severity="problem",cause="schedule"}', values: 2x9}
      - {series: 'queuety_pool_concerns{namespace="shop",pool="good",severity="problem",cause="failing"}', values: 0x9}
      - {series: 'queuety_pool_concerns{namespace="shop",pool="good",severity="warning",cause="paused"}', values: 1x9}
    alert_rule_test:
      - alertname: QueuetyJobsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, handler: charge, severity: warning}
            exp_annotations:
              summary: charge in shop/bad is failing.
              description: The dashboard's Errors page, or queuety log, shows why. If a release began it, roll that back.
      - alertname: QueuetyNeedsAttention
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, cause: schedule, severity: warning}
            exp_annotations:
              summary: "The database of shop/bad has a problem: schedule."
              description: queuety status, or the dashboard, gives the cure. With unchecked, the operator's login may lack a grant.

  - name: a ceiling of connections, while it makes jobs wait
    interval: 1m
    input_series:
      - {series: 'queuety_pool_condition{namespace="shop",pool="bad",condition="ConnectionsAvailable",reason="ServerFull"}', values: 0x10}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="bad"}', values: 90x10}
      - {series: 'queuety_pool_condition{namespace="shop",pool="good",condition="ConnectionsAvailable",reason="PoolBudget"}', values: 0x10}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="good"}', values: 5x10}
    alert_rule_test:
      - alertname: QueuetyPoolShortOfConnections
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: shop/bad has no connections for more pods, and jobs wait.
              description: Its ConnectionsAvailable condition says whether max_connections or its own budget holds it.

  - name: a release that is stopped
    interval: 1m
    input_series:
      - {series: 'queuety_pool_condition{namespace="shop",pool="bad",condition="Stalled",reason="ReleaseStopped"}', values: 1x5}
      - {series: 'queuety_pool_condition{namespace="shop",pool="good",condition="Stalled",reason="NotStalled"}', values: 0x5}
    alert_rule_test:
      - alertname: QueuetyPoolStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: The spec of shop/bad cannot be rolled out.
              description: Its Stalled condition names the cause, such as a handler that fails on the canary.

  - name: an order key that waits for a buried job
    interval: 1m
    input_series:
      - {series: 'queuety_pool_blocked_order_keys{namespace="shop",pool="bad"}', values: 0 2x5 0x5}
      - {series: 'queuety_pool_blocked_order_keys{namespace="shop",pool="good"}', values: 0x12}
    alert_rule_test:
      - alertname: QueuetyOrderKeysBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: critical}
            exp_annotations:
              summary: "shop/bad has order keys that wait for a buried job: 2."
              description: queuety status names the job. Retry it, or cancel it to go on without it.
      - {alertname: QueuetyOrderKeysBlocked, eval_time: 8m}

  - name: a transaction that stays open, but not a short one
    interval: 1m
    input_series:
      - {series: 'queuety_pool_jobs_held_by_transactions{namespace="shop",pool="bad"}', values: 0 1x10}
      - {series: 'queuety_pool_jobs_held_by_transactions{namespace="shop",pool="good"}', values: 0 1 1 0x8}
    alert_rule_test:
      - alertname: QueuetyTransactionOpen
        eval_time: 8m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: A job of shop/bad waits for an open transaction.
              description: queuety status names the job and the connection.

  - name: logs that keep being dropped, but not a few
    interval: 1m
    input_series:
      - {series: 'queuety_dropped_log_lines_total{namespace="shop",pool="bad"}', values: 0+60x10}
      - {series: 'queuety_dropped_log_lines_total{namespace="shop",pool="good"}', values: 0 5x10}
    alert_rule_test:
      - alertname: QueuetyLogsDropped
        eval_time: 8m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: Pods of shop/bad drop log lines.
              description: Nothing reads their output in time. Check the node's logging.

  - name: an unreachable database, but not a failover
    interval: 1m
    input_series:
      - {series: 'queuety_pool_database_up{namespace="shop",pool="bad"}', values: 1 0x5}
      - {series: 'queuety_pool_database_up{namespace="shop",pool="good"}', values: 1 1 1 0 0 1}
    alert_rule_test:
      - alertname: QueuetyDatabaseUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: critical}
            exp_annotations:
              summary: The database of shop/bad cannot be read.
              description: The pool keeps its size. Its DatabaseReachable condition names the cause.

  - name: stuck at the maximum, but not a fixed size that keeps up, nor a pool held by a limit
    interval: 1m
    input_series:
      - {series: 'queuety_pool_desired_replicas{namespace="shop",pool="bad"}', values: 5x20}
      - {series: 'queuety_pool_max_replicas{namespace="shop",pool="bad"}', values: 5x20}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="bad"}', values: 90x20}
      - {series: 'queuety_pool_desired_replicas{namespace="shop",pool="good"}', values: 5x20}
      - {series: 'queuety_pool_max_replicas{namespace="shop",pool="good"}', values: 5x20}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="good"}', values: 1x20}
      - {series: 'queuety_pool_desired_replicas{namespace="shop",pool="limited"}', values: 1x20}
      - {series: 'queuety_pool_max_replicas{namespace="shop",pool="limited"}', values: 5x20}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="limited"}', values: 90x20}
    alert_rule_test:
      - {alertname: QueuetyPoolAtMaximum, eval_time: 10m}
      - alertname: QueuetyPoolAtMaximum
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: shop/bad is at its maximum and jobs still wait.
              description: Raise maxReplicas or workersPerPod, or concurrency if the jobs mostly wait.

  - name: an unknown handler, but not during a deploy
    interval: 1m
    input_series:
      - {series: 'queuety_pool_unknown_jobs{namespace="shop",pool="bad"}', values: 2x15}
      - {series: 'queuety_pool_unknown_jobs{namespace="shop",pool="good"}', values: 0x7 2x7}
    alert_rule_test:
      - alertname: QueuetyUnknownHandler
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: shop/bad has jobs or stored schedules that its image cannot run.
              description: queuety status names the handlers. Deploy an image that has them.

  - name: a stored schedule whose job is gone
    interval: 1m
    input_series:
      - {series: 'queuety_pool_unknown_jobs{namespace="shop",pool="bad"}', values: 0x15}
      - {series: 'queuety_pool_unknown_scheduled_handlers{namespace="shop",pool="bad"}', values: 1x15}
    alert_rule_test:
      - alertname: QueuetyUnknownHandler
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: shop/bad has jobs or stored schedules that its image cannot run.
              description: queuety status names the handlers. Deploy an image that has them.

  - name: a pool that is not Ready, but not twice for its database
    interval: 1m
    input_series:
      - {series: 'queuety_pool_condition{namespace="shop",pool="bad",condition="Ready",reason="PodsFailing"}', values: 0x15}
      - {series: 'queuety_pool_condition{namespace="shop",pool="good",condition="Ready"}', values: 1 0 0 1x12}
      - {series: 'queuety_pool_condition{namespace="shop",pool="down",condition="Ready"}', values: 0x15}
      - {series: 'queuety_pool_condition{namespace="shop",pool="down",condition="DatabaseReachable"}', values: 0x15}
    alert_rule_test:
      - {alertname: QueuetyPoolNotReady, eval_time: 5m}
      - alertname: QueuetyPoolNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: shop/bad is not Ready.
              description: Its Ready condition names the cause, such as a release whose pods do not start.

  - name: a release that hangs, but not one whose old pods finish long jobs
    interval: 1m
    input_series:
      - {series: 'queuety_pool_condition{namespace="shop",pool="bad",condition="Progressing",reason="PodsFailing"}', values: 1x35}
      - {series: 'queuety_pool_condition{namespace="shop",pool="stalled",condition="Progressing",reason="PodsFailing"}', values: 1x35}
      - {series: 'queuety_pool_condition{namespace="shop",pool="stalled",condition="Stalled",reason="PodsFailing"}', values: 1x35}
      - {series: 'queuety_pool_condition{namespace="shop",pool="good",condition="Progressing",reason="OldPodsDraining"}', values: 1x35}
    alert_rule_test:
      - {alertname: QueuetyReleaseStuck, eval_time: 20m}
      - alertname: QueuetyReleaseStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: warning}
            exp_annotations:
              summary: A release of shop/bad has not finished in 30 minutes.
              description: Its new pods do not become Ready. kubectl describe pod says what they wait for.

  - name: nothing for a suspended pool
    interval: 1m
    input_series:
      - {series: 'queuety_pool_suspended{namespace="shop",pool="good"}', values: 1x30}
      - {series: 'queuety_pool_wait_for_worker_seconds{namespace="shop",pool="good"}', values: 9000x30}
      - {series: 'queuety_pool_desired_replicas{namespace="shop",pool="good"}', values: 1x30}
      - {series: 'queuety_pool_max_replicas{namespace="shop",pool="good"}', values: 1x30}
      - {series: 'queuety_pool_buried_jobs{namespace="shop",pool="good"}', values: 1x30}
      - {series: 'queuety_pool_unknown_jobs{namespace="shop",pool="good"}', values: 1x30}
      - {series: 'queuety_pool_database_up{namespace="shop",pool="good"}', values: 0x30}
      - {series: 'queuety_pool_condition{namespace="shop",pool="good",condition="Ready"}', values: 0x30}
    promql_expr_test:
      - {expr: 'ALERTS{pool="good"}', eval_time: 25m, exp_samples: []}

  - name: a queue that no pool serves
    interval: 1m
    input_series:
      - {series: 'queuety_pool_unserved_jobs{namespace="shop",pool="bad",queue="emials"}', values: 7x15}
    alert_rule_test:
      - {alertname: QueuetyQueueUnserved, eval_time: 5m}
      - alertname: QueuetyQueueUnserved
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, queue: emials, severity: warning}
            exp_annotations:
              summary: No pool serves queue emials, which has ready jobs.
              description: It is in the database of shop/bad. Add it to a pool's queues.

  - name: an absent operator, or a standby that does not take over
    interval: 1m
    input_series:
      - {series: 'queuety_operator_leader{pod="leader"}', values: 1x10 stale}
      - {series: 'queuety_operator_leader{pod="standby"}', values: 0x20}
    alert_rule_test:
      - {alertname: QueuetyOperatorAbsent, eval_time: 10m}
      - alertname: QueuetyOperatorAbsent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Queuety operator is being scraped, or none leads.
              description: Pools keep their size without it, so one at zero does not wake.

  - name: an operator that does not reconcile
    interval: 1m
    input_series:
      - {series: 'queuety_pool_last_reconcile_timestamp_seconds{namespace="shop",pool="bad"}', values: 0x15}
      - {series: 'queuety_pool_last_reconcile_timestamp_seconds{namespace="shop",pool="good"}', values: 0+60x15}
    alert_rule_test:
      - {alertname: QueuetyOperatorNotReconciling, eval_time: 9m}
      - alertname: QueuetyOperatorNotReconciling
        eval_time: 13m
        exp_alerts:
          - exp_labels: {namespace: shop, pool: bad, severity: critical}
            exp_annotations:
              summary: shop/bad has not been reconciled for 10 minutes.
              description: The operator's log says what fails.
