# No image is published: build the Dockerfile and push it where the cluster can pull it.
image:
  repository: damper
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the others forward to it and take over.
replicas: 2

# The namespaces where executors run, and the only ones that Damper has rights in.
# They must exist. ["*"] is every namespace.
namespaces: [default]

# damper.lua. The chart sets the store, the address, TLS, the admin's token and the namespaces.
config: |
  return {
    allocators = { direct = {} },
    tenants = {
      default = {
        service_accounts = { "default/spark" },
        namespaces = { "default" },
        queues = { "default" },
        allocators = { "direct" },
      },
    },
  }

# Policy files by name. They lie beside the config, which calls one as "./mine.lua".
policies: {}

# A Secret of tokens. Its keys become files beside the config: token_file = "data.token".
tokensSecret: ""

# A Secret with the admin's token under the key "token". If empty, the chart makes one.
adminSecret: ""

# The same for the viewer's token that Prometheus sends to /metrics.
metricsSecret: ""

tls:
  enabled: true
  # A kubernetes.io/tls Secret. If empty, the chart makes one, with its own authority in ca.crt.
  secret: ""

# Rights that only some set-ups need.
rbac:
  resize: false # growing executors in place
  controllers: false # the deployment and statefulset allocators
  kueue: false # queues that take their quota from Kueue

service:
  type: ClusterIP
  port: 7411

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {} # if empty, the replicas prefer different nodes
