apiVersion: apps/v1
kind: Deployment
metadata: {{- include "dispatcher.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # An old pod stays until a new one is ready, unless it holds the node's ports.
  strategy:
    rollingUpdate:
      maxSurge: {{ ternary 0 1 .Values.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
  selector:
    matchLabels: {{- include "dispatcher.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dispatcher.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ list .Values.config .Values.files | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "dispatcher.account" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      # Launches in flight finish first.
      terminationGracePeriodSeconds: 30
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: dispatcher
          image: {{ required "set `image` to one built from the Dockerfile" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          env:
            {{- range $name, $value := mergeOverwrite (include "dispatcher.overrides" . | fromYaml) .Values.env }}
            - name: {{ $name | quote }}
              {{- /* Kubernetes would expand $(NAME). */}}
              value: {{ toString $value | replace "$" "$$" | toJson }}
            {{- end }}
          ports:
            {{- range $name, $port := include "dispatcher.ports" . | fromYaml }}
            - name: {{ $name }}
              containerPort: {{ $port }}
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/gha-dispatcher, readOnly: true }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: {{ include "dispatcher.name" . }}
        - name: secrets
          secret:
            secretName: {{ required "set `existingSecret` to the Secret with the GitHub credentials" .Values.existingSecret | quote }}
