{{- if not .Values.priorityClassName -}}
# Not system-cluster-critical, which some clusters allow outside kube-system only with a ResourceQuota.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: identity-webhook
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
value: 1000000000
description: For identity-webhook, which other pods need in order to be created.
{{- end }}
