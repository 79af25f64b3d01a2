# Values that turn on each optional part of the chart.
files: { "runner.yaml.hbs": "{{> built-in}}\n" }
replicas: 2
rbac: { tasks: true }
imagePullSecrets: [{ name: registry }]
serviceAccount: { name: custom, annotations: { example.com/role: ci } }
statusPage: { enabled: true }
webhook:
  enabled: true
  ingress: { enabled: true, host: ci.example.com, className: nginx, tlsSecret: ci-tls }
podMonitor: { enabled: true, labels: { release: prometheus } }
env: { RUST_LOG: debug }
podAnnotations: { example.com/team: ci }
priorityClassName: system-cluster-critical
nodeSelector: { kubernetes.io/os: linux }
tolerations: [{ operator: Exists }]
