# What gha-dispatcher needs beside role.yaml if its config has [standby], in the same namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gha-dispatcher-standby
rules:
  # The Lease is named gha-dispatcher-<owner hash>. Only `cleanup` deletes it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update, delete]
