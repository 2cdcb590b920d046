apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queuetypools.queuety.io
  # Deleting the definition would delete every pool, and their pods with them.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: queuety.io
  scope: Namespaced
  names:
    kind: QueuetyPool
    listKind: QueuetyPoolList
    plural: queuetypools
    singular: queuetypool
    shortNames: [qp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # No scale subresource: it would invite a second writer of the pool's size.
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Pods, type: string, jsonPath: .status.pods}
        - {name: Desired, type: integer, jsonPath: .status.desiredReplicas}
        - {name: Backlog, type: integer, jsonPath: .status.backlog}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Min, type: integer, jsonPath: .spec.minReplicas, priority: 1}
        - {name: Max, type: integer, jsonPath: .spec.maxReplicas, priority: 1}
        - {name: Image, type: string, jsonPath: .spec.image, priority: 1}
      schema:
        openAPIV3Schema:
          description: A pool of Queuety worker pods, sized from the jobs that can run.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: a pool's name labels its pods, so it can have at most 63 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the pool runs, on which database, and between which sizes.
              type: object
              required: [database]
              x-kubernetes-validations:
                - rule: has(self.image) != has(self.targetRef)
                  message: set exactly one of image and targetRef
                - rule: self.minReplicas <= self.maxReplicas
                  message: minReplicas must not be above maxReplicas
                  fieldPath: .minReplicas
                - rule: has(self.targetRef) == has(oldSelf.targetRef)
                  message: a pool cannot change between image and targetRef; create another pool
                - rule: >-
                    !has(self.targetRef) || !(has(self.app) || has(self.imagePullPolicy) ||
                    has(self.imagePullSecrets) || has(self.serviceAccountName) || has(self.resources) ||
                    has(self.env) || has(self.envFrom) || has(self.template))
                  message: with targetRef only replicas are set; describe the pods in that Deployment
                - rule: "!has(self.targetRef) || !has(self.protectJobs) || !self.protectJobs"
                  message: protectJobs needs pods that the pool owns, so it does not go with targetRef
                  fieldPath: .protectJobs
                - rule: "!has(self.targetRef) || !has(self.release) || !has(self.release.canarySeconds)"
                  message: a canary needs pods that the pool owns, so it does not go with targetRef
                  fieldPath: .release.canarySeconds
                - rule: >-
                    !has(self.database.maxConnections) || self.database.maxConnections >= 3 + self.workersPerPod * (
                    (has(self.concurrency) && self.concurrency > 1 ? 4 : 2) + (has(self.concurrency) ? self.concurrency : 1) *
                    (has(self.database.connectionsPerSlot) ? self.database.connectionsPerSlot : 0))
                  message: >-
                    maxConnections is too low for one pod, which may open 3 connections, 2 for each worker
                    (4 with a concurrency above 1), and connectionsPerSlot for each slot
                  fieldPath: .database.maxConnections
                - rule: >-
                    !has(self.concurrency) || !has(self.env) ||
                    self.env.all(variable, variable.name != 'QUEUETY_WORKER_CONCURRENCY')
                  message: concurrency sets QUEUETY_WORKER_CONCURRENCY; remove that variable from env
                - rule: >-
                    !has(self.staleTimeoutSeconds) || !has(self.env) ||
                    self.env.all(variable, variable.name != 'QUEUETY_STALE_TIMEOUT')
                  message: staleTimeoutSeconds sets QUEUETY_STALE_TIMEOUT; remove that variable from env
              properties:
                image:
                  description: >-
                    The image of the worker pods: one built from the Queuety worker image, or any
                    with queuety on its PATH.
                  type: string
                  pattern: '^\S+$'
                imagePullPolicy:
                  description: When the image is pulled, as on a container.
                  type: string
                  enum: [Always, IfNotPresent, Never]
                imagePullSecrets:
                  description: Secrets for pulling the image, as on a pod.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {description: The name of the Secret., type: string, minLength: 1}
                serviceAccountName:
                  description: The pods' ServiceAccount. Without it, pods get no API token.
                  type: string
                  minLength: 1
                app:
                  description: The Queuety app as module:attribute. Defaults to the image's QUEUETY_APP.
                  type: string
                  pattern: '^[^\s:]+:[^\s:]+$'
                targetRef:
                  description: >-
                    Instead of image: a Deployment in this namespace that someone else owns. The
                    operator sets its replicas and nothing else, and lowers them only while no job runs.
                  type: object
                  required: [name]
                  properties:
                    name:
                      description: The name of the Deployment.
                      type: string
                      maxLength: 253
                      pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                queues:
                  description: The queues to serve, in strict order.
                  type: array
                  default: [default]
                  minItems: 1
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 64
                    pattern: '^[^,\s]([^,\x00-\x1f]*[^,\s])?$'
                  x-kubernetes-validations:
                    - rule: self.all(queue, self.exists_one(other, other == queue))
                      message: a queue is named twice
                database:
                  description: The MySQL or MariaDB database that holds the jobs.
                  type: object
                  x-kubernetes-validations:
                    - rule: has(self.url) != has(self.urlSecretRef)
                      message: set exactly one of url and urlSecretRef
                    - rule: "!has(self.url) || !self.url.matches('^[^/]*//[^:]*:.*@')"
                      message: url must not hold a password; use passwordSecretRef or urlSecretRef
                  properties:
                    url:
                      description: >-
                        mysql://user@host:port/database, with no password. A host without a dot is a
                        Service in the pool's namespace.
                      type: string
                      minLength: 1
                      maxLength: 2048
                    urlSecretRef:
                      description: The Secret that holds the URL, which may include the password.
                      type: object
                      required: [name, key]
                      properties: &secretKey
                        name:
                          description: The name of a Secret in the pool's namespace.
                          type: string
                          maxLength: 253
                          pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                        key:
                          description: The key in that Secret.
                          type: string
                          maxLength: 253
                          pattern: '^[-._a-zA-Z0-9]+$'
                    passwordSecretRef:
                      description: The Secret that holds the password. It overrides the URL's.
                      type: object
                      required: [name, key]
                      properties: *secretKey
                    caSecretRef:
                      description: >-
                        The Secret that holds the server's CA certificate, in PEM. It implies
                        ssl_mode=VERIFY_IDENTITY unless the URL names a mode.
                      type: object
                      required: [name, key]
                      properties: *secretKey
                    operatorUrlSecretRef:
                      description: >-
                        The Secret that holds the operator's own URL, password included: for a login
                        with fewer grants, or for pods that reach the database through a sidecar.
                      type: object
                      required: [name, key]
                      properties: *secretKey
                    tablePrefix:
                      description: The prefix of the tables' names.
                      type: string
                      default: queuety_
                      maxLength: 40
                      pattern: '^[A-Za-z0-9_]*$'
                    migrate:
                      description: Whether pods create and upgrade the tables when they start.
                      type: boolean
                      default: true
                    maxConnections:
                      description: >-
                        The most connections that all of this pool's pods may open, with those that start, drain
                        or belong to a release. Set or not, a tenth of the server's max_connections stays free.
                      type: integer
                      minimum: 1
                      maximum: 1000000
                    connectionsPerSlot:
                      description: >-
                        The connections that a running job opens itself, beside Queuety's. Defaults to 1 for a
                        Django project or an app with atomic jobs, and otherwise to 0.
                      type: integer
                      minimum: 0
                      maximum: 100
                release:
                  description: How a change of the pods is rolled out.
                  type: object
                  properties:
                    canarySeconds:
                      description: >-
                        One pod of a new release runs beside the old ones until its jobs have proved it, for at
                        most this long after it is Ready. If a handler fails on it clearly more than on the old
                        pods, or it keeps crashing, the release stops. Unset or 0, there is no canary.
                      type: integer
                      minimum: 0
                      maximum: 86400
                minReplicas:
                  description: The fewest pods. With 0, an idle pool has none.
                  type: integer
                  format: int32
                  default: 1
                  minimum: 0
                maxReplicas:
                  description: The most pods.
                  type: integer
                  format: int32
                  default: 10
                  minimum: 1
                workersPerPod:
                  description: The worker processes in each pod.
                  type: integer
                  default: 1
                  minimum: 1
                  maximum: 256
                # No default: it would change the pod template of every pool, and roll its pods.
                concurrency:
                  description: >-
                    The most jobs that each worker runs at once. A worker takes fewer while it is short
                    of CPU or memory, and the pool then adds pods. Defaults to the app's own setting,
                    or 1. With targetRef, set it to the value that the Deployment's workers use.
                  type: integer
                  minimum: 1
                  maximum: 1000
                # No default, for the same reason.
                staleTimeoutSeconds:
                  description: >-
                    How long a job that another program claimed may go without a heartbeat before it counts
                    as abandoned. Defaults to QUEUETY_STALE_TIMEOUT in env, or 600. With targetRef, set it
                    to the value that the Deployment's workers use.
                  type: integer
                  minimum: 1
                  maximum: 31536000
                scaling:
                  description: How quickly the pool follows its jobs.
                  type: object
                  default: {}
                  properties:
                    intervalSeconds:
                      description: The time between two readings of the backlog.
                      type: number
                      default: 1
                      minimum: 0.25
                      maximum: 300
                    idleGraceSeconds:
                      description: >-
                        The pool keeps the pods for the highest demand seen in this time. Unset, it
                        follows from how long its pods take to start.
                      type: number
                      minimum: 0
                      maximum: 86400
                    targetLatencySeconds:
                      description: >-
                        The pool asks for enough slots to start every ready job within this time.
                        With 0 it asks for a slot per job.
                      type: number
                      default: 30
                      minimum: 0
                      maximum: 86400
                drainSeconds:
                  description: >-
                    How long running jobs may go on after a rollout or an eviction has told their pod
                    to stop. They are then handed back at no cost. Scaling in waits without limit.
                  type: integer
                  default: 300
                  minimum: 1
                  maximum: 604800
                protectJobs:
                  description: >-
                    Refuse the eviction of a pod while it runs a job that may outlast drainSeconds, and
                    replace the pods of a node that is cordoned or about to be removed.
                  type: boolean
                suspend:
                  description: Retire every pod and stay at zero, whatever minReplicas says.
                  type: boolean
                  default: false
                resources:
                  description: The worker container's compute resources, shared by its workers.
                  type: object
                  properties:
                    requests:
                      description: The cpu, memory and other resources to reserve for each pod.
                      type: object
                      additionalProperties: &quantity
                        x-kubernetes-preserve-unknown-fields: true
                    limits:
                      description: What a pod may use at most. Jobs wait rather than pass the memory limit.
                      type: object
                      additionalProperties: *quantity
                env:
                  description: Environment variables of the worker container, such as QUEUETY_* settings.
                  type: array
                  maxItems: 256
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-validations:
                      - rule: >-
                          !(self.name in ['QUEUETY_DATABASE_URL', 'QUEUETY_DATABASE_PASSWORD',
                          'QUEUETY_DATABASE_CA', 'QUEUETY_TABLE_PREFIX', 'QUEUETY_WORKER_SHUTDOWN_TIMEOUT',
                          'QUEUETY_POOL', 'QUEUETY_POD', 'QUEUETY_POD_TEMPLATE', 'QUEUETY_PROTECT_JOBS',
                          'QUEUETY_CANARY'])
                        message: the operator sets this variable; use database, drainSeconds, protectJobs or release instead
                    properties:
                      name: {description: The variable's name., type: string, minLength: 1, maxLength: 253}
                      value: {description: Its value., type: string}
                      valueFrom:
                        description: Its source, as on a container.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                envFrom:
                  description: ConfigMaps and Secrets to take environment variables from, as on a container.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                template:
                  description: >-
                    Changes to the generated pod template. Maps merge, lists of named items merge by
                    name, the value <remove> removes a field, and anything else replaces. The container
                    is named worker.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              description: What the operator last saw and decided.
              type: object
              # Or Flux and Helm would take a pool that no operator has seen for healthy.
              default: {observedGeneration: -1}
              properties:
                replicas: {description: The pods that exist and are not terminating., type: integer}
                readyReplicas: {description: The pods that are Ready., type: integer}
                pods: {description: The pods that are Ready out of all., type: string}
                updatedReplicas: {description: The pods that have the current template., type: integer}
                desiredReplicas: {description: The size that the pool is heading for., type: integer}
                backlog:
                  description: >-
                    The jobs that are due, whether or not they can run now. Counting stops at a cap,
                    and this is then a lower bound. Absent while the database cannot be read.
                  type: integer
                running:
                  description: The jobs that run now. Absent while the database cannot be read.
                  type: integer
                reason: {description: Why the pool has this size., type: string}
                startSeconds:
                  description: How long a pod takes from its creation until it is Ready; the slowest of the last five.
                  type: integer
                secretVersions:
                  description: >-
                    The resourceVersion of each database Secret, by name, as of the last time that no pod
                    had an older login.
                  type: object
                  additionalProperties: {type: string}
                canary:
                  description: The trial of a release, while it is under way or has stopped that release.
                  type: object
                  required: [template, key, generation]
                  properties:
                    template: {description: A digest of the release's pods., type: string}
                    key: {description: The value of the canary pod's label queuety.io/canary., type: string}
                    generation: {description: The generation at which it was last open., type: integer}
                    verdict: {description: How it stands., type: string, enum: [Open, Passed, Stopped]}
                    message: {description: The reason for that verdict., type: string}
                    oldPods: {description: The old pods that leave the canary room in a full quota., type: integer}
                    podsBefore: {description: The fields of the old release's pods as JSON., type: string}
                observedGeneration: {description: The generation that this status is about., type: integer}
                conditions:
                  description: >-
                    Ready, DatabaseReachable, ConnectionsAvailable, Progressing, Reconciling, Stalled, and with
                    protectJobs JobsProtected.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {description: Which condition this is., type: string}
                      status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: The cause as one word., type: string}
                      message: {description: The cause as a sentence., type: string}
                      observedGeneration: {description: The generation that it is about., type: integer}
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
