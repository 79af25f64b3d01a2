apiVersion: v1
kind: Service
metadata: {{- include "dispatcher.metadata" . | nindent 2 }}
spec:
  selector: {{- include "dispatcher.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "dispatcher.ports" . | fromYaml }}
    - { name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }} }
    {{- end }}
