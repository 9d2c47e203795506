apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: identity-webhook-view
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [identity-webhook.io]
    resources: [cabundles, identities]
    verbs: [get, list, watch]
---
# Writing one of these equals editing the namespace's pods, which both roles allow already.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: identity-webhook-edit
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [identity-webhook.io]
    resources: [cabundles, identities]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
