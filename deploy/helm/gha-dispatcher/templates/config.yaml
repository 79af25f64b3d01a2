apiVersion: v1
kind: ConfigMap
metadata: {{- include "dispatcher.metadata" . | nindent 2 }}
data:
  gha-dispatcher.toml: {{ required "set `config`, as in --set-file config=gha-dispatcher.toml" .Values.config | toJson }}
  {{- range $name, $text := .Values.files }}
  {{ $name | toJson }}: {{ $text | toJson }}
  {{- end }}
