{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: identity-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that serves nobody should not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "identity-webhook.selector" . | nindent 6 }}
{{- end }}
