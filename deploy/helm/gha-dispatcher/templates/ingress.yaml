{{- with .Values.webhook.ingress }}
{{- if .enabled }}
{{- if not $.Values.webhook.enabled }}{{ fail "`webhook.ingress` needs `webhook.enabled`" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "dispatcher.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  {{- end }}
  rules:
    - host: {{ required "set `webhook.ingress.host`" .host | quote }}
      http:
        paths:
          - path: /webhook
            pathType: Exact
            backend:
              service:
                name: {{ include "dispatcher.name" $ }}
                port: { name: webhook }
{{- end }}
{{- end }}
