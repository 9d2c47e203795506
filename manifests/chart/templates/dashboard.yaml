{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: identity-webhook-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "identity-webhook.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  identity-webhook.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
