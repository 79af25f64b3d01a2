{{- define "dispatcher.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "dispatcher.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dispatcher.labels" -}}
{{ include "dispatcher.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "dispatcher.metadata" -}}
name: {{ include "dispatcher.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "dispatcher.labels" . | nindent 2 }}
{{- end }}

{{- define "dispatcher.account" -}}
{{ .Values.serviceAccount.name | default (include "dispatcher.name" .) }}
{{- end }}

{{- define "dispatcher.runnerNamespace" -}}
{{ .Values.runnerNamespace | default .Release.Namespace }}
{{- end }}

{{/* Empty for no. */}}
{{- define "dispatcher.standsBy" -}}
{{ if or .Values.standby (gt (int .Values.replicas) 1) }}yes{{ end }}
{{- end }}

{{/* The open ports, by name. */}}
{{- define "dispatcher.ports" -}}
health: {{ .Values.health.port }}
{{- if .Values.statusPage.enabled }}
status: {{ .Values.statusPage.port }}
{{- end }}
{{- if .Values.webhook.enabled }}
webhook: {{ .Values.webhook.port }}
{{- end }}
{{- end }}

{{/* The keys of the config that the chart's values decide. */}}
{{- define "dispatcher.overrides" -}}
{{- $listeners := dict "health" "HEALTH_LISTEN" "status" "LISTEN" "webhook" "GITHUB__WEBHOOK__LISTEN" }}
{{- range $name, $port := include "dispatcher.ports" . | fromYaml }}
GHA_DISPATCHER__{{ get $listeners $name }}: 0.0.0.0:{{ $port }}
{{- end }}
GHA_DISPATCHER__KUBERNETES__NAMESPACE: {{ include "dispatcher.runnerNamespace" . | quote | squote }}
{{- with .Values.tokenKey }}
GHA_DISPATCHER__GITHUB__TOKEN: {{ printf "{ file = '/secrets/%s' }" . | quote }}
{{- end }}
{{- if include "dispatcher.standsBy" . }}
GHA_DISPATCHER__STANDBY__LOCK: kubernetes
{{- end }}
{{- end }}
