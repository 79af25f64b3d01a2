# Required: an image built from the Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the config's text, as in `--set-file config=gha-dispatcher.toml`.
config: ""
# Files beside the config, such as jobspecs, by name.
files: {}

# Required: a Secret in the release's namespace. Each key becomes the file /secrets/KEY.
existingSecret: ""
# The key that holds the GitHub token. Empty for a GitHub App.
tokenKey: GITHUB_TOKEN

# Where runners run, whatever the config says. It must exist. If empty, the release's namespace.
runnerNamespace: ""

# With more than one, they elect a leader and the rest stand by.
replicas: 1
# Elect a leader even with one replica, so that two never act at once during an upgrade.
standby: false

rbac:
  create: true
  # Adds what [tasks] in the config need: logs, CronJobs and Services.
  tasks: false
serviceAccount:
  create: true
  # If empty, the Deployment's name.
  name: ""
  annotations: {}

# Health and metrics.
health:
  port: 9472
# The status page has no login. Without this, only `kubectl port-forward` reaches it.
statusPage:
  enabled: false
  port: 9470
# The config needs a `secret` in [github.webhook].
webhook:
  enabled: false
  port: 9471
  # For /webhook alone.
  ingress:
    enabled: false
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# Use the node's network. The ports above then open on the node, so an upgrade stops the old pod first.
hostNetwork: false
# Further environment variables, such as HTTPS_PROXY or overrides of the config, by name.
env: {}

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 128Mi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
