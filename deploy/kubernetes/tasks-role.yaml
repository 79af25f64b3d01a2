# What gha-dispatcher needs beside role.yaml if its config has [tasks], in the same namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gha-dispatcher-tasks
rules:
  # For `task run` and `task logs`.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For a task's `schedule`.
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [create, update, patch, delete, list]
  # Tells a schedule of a run by hand, so that `overlap` holds between the two.
  - apiGroups: [batch]
    resources: [cronjobs/status]
    verbs: [patch]
  # Gives a run's completions the names by which they find each other.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, delete]
