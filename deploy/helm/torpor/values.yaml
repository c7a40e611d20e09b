# See docs/kubernetes.md. values.schema.json refuses unknown keys.

image:
  # Required: where `make image-push` put it, as in registry.example.com/torpor:1.0.
  name: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required. Sandboxes' ports are at PORT-ID-SECRET.DOMAIN, and the APIs at api.DOMAIN.
domain: ""
# REGION: DOMAIN, for the regions that have an address of their own. The same in every release: see docs/regions.md.
regionDomains: {}
# The APIs' public address. The default is api.DOMAIN, with https if ingress.tlsSecret is set.
url: ""
# Make the ports of new sandboxes from E2B's clients want a secret URL or the traffic token, as all others do.
privateE2BPorts: false

# Keys of existing Secrets: a postgres:// URL, and `e2b_` with 40 hex digits.
database:
  secret: torpor
  key: database-url
operatorKey:
  secret: torpor
  key: operator-key

archive:
  # Required: s3://BUCKET/PREFIX[?endpoint=URL&region=REGION]
  url: ""
  # A Secret of AWS_ variables. Leave it empty if the URL has credentials=role.
  secret: torpor-s3

# The ranges of this cluster's pods, Services and nodes that look public. Guests cannot reach them, nor private ones.
guard: []

# How long a worker may be silent before its sandboxes are frozen, and others may take them.
leaseSeconds: 15

# A pod's grace period is the sum of these.
shutdown:
  # Until the Service and the ingress have stopped sending it new connections.
  delaySeconds: 5
  # To hibernate and archive all its sandboxes.
  archiveSeconds: 900
  # To go on serving open streams after that.
  drainSeconds: 300

# More flags of `torpor serve`, and more variables, for every worker.
flags: []
env: []

# Each pool is a Deployment, and takes what it leaves out from poolDefaults. Set one to null to remove it.
pools:
  default: {}

poolDefaults:
  # Ignored while autoscaling is enabled.
  replicas: 2
  # Sandboxes share their worker's limits. With no memory limit it counts the whole node as its own.
  # It counts as fully loaded when the CPUs that it requests are busy.
  resources:
    requests:
      cpu: "2"
    limits:
      memory: 8Gi
  # The most that a worker has awake at once. 0 is no limit.
  maxSandboxes: 0
  region: ""
  # The pool that these workers belong to, if not the one of their name. It gives a pool workers in a second region.
  joins: ""
  # If any, the pool serves only these teams, and they use only their pools.
  teams: []
  runtimeClassName: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  # Added after the flags above.
  flags: []
  # How many workers a node drain may evict at once, and how many an upgrade starts at once.
  maxUnavailable: 1
  maxSurge: 1
  data:
    # hostPath, emptyDir or volumeClaim. Only a hostPath outlives its pod, for the next to inherit.
    kind: hostPath
    # Each pool uses HOSTPATH/NAMESPACE/RELEASE/POOL.
    hostPath: /var/lib/torpor-pods
    # The share of the node's disk that a hostPath or emptyDir leaves free. Kubelet evicts pods below 15 by default.
    keepFreePercent: 15
    # Of a volumeClaim.
    size: 100Gi
    storageClassName: ""
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # The mean torpor_worker_load to keep to.
    targetLoadPercent: 70
    # How long the load must have been low before a worker is removed.
    scaleDownAfterSeconds: 600

serviceAccount:
  # For a cloud's workload identity.
  annotations: {}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  # A Secret with a certificate for *.DOMAIN, and likewise for the domains of this release's regions.
  tlsSecret: ""
  # The controller must pass upgrades, and neither buffer, limit nor time out bodies. These tell
  # ingress-nginx so, and other controllers ignore them.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"

# Closes the port between workers to all but this release's pods.
networkPolicy:
  enabled: false
  # The addresses of workers in other Kubernetes clusters.
  peerRanges: []

# Has the Prometheus Operator scrape every worker, with the operator's key.
podMonitor:
  enabled: false
  labels: {}
