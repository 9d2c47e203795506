# A default for the whole cluster: the system-assigned managed identity of the pod's node, which must have one.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata:
  name: node
spec:
  namespaceSelector: {}
  podSelector: {}
  azure: {}
