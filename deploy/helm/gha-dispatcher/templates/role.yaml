{{- if .Values.rbac.create }}
{{- /* Releases of one name, in different namespaces, may share a namespace for runners. */}}
{{- $name := printf "%s.%s" (include "dispatcher.name" .) .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "dispatcher.runnerNamespace" . | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
rules:
  {{- (.Files.Get "role.yaml" | fromYaml).rules | toYaml | nindent 2 }}
  {{- if include "dispatcher.standsBy" . }}
  {{- (.Files.Get "standby-role.yaml" | fromYaml).rules | toYaml | nindent 2 }}
  {{- end }}
  {{- if .Values.rbac.tasks }}
  {{- (.Files.Get "tasks-role.yaml" | fromYaml).rules | toYaml | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "dispatcher.runnerNamespace" . | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "dispatcher.account" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
