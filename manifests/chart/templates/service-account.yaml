apiVersion: v1
kind: ServiceAccount
metadata:
  name: identity-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
