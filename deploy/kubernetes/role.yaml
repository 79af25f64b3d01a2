# All that gha-dispatcher needs, in the namespace where its runners run.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gha-dispatcher
rules:
  # A Job is created suspended, and patched to resume once its Secret exists.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete, list, watch]
  # Written and deleted, never read.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  # A patch ends a pod that is stuck, and keeps its logs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, deletecollection, list, watch]
  # Only an Event says that a quota is full, or that a volume cannot be mounted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
