# Bound one namespace at a time, never across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: identity-webhook-secrets
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
{{- range .Values.secretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: identity-webhook-secrets
  namespace: {{ . | quote }}
  labels:
    {{- include "identity-webhook.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: identity-webhook-secrets
{{ include "identity-webhook.subjects" $ }}
{{- end }}
