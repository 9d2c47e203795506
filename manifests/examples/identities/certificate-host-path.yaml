# Pods of one namespace get the certificate that is on their node. Pod Security baseline and restricted forbid this.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata:
  name: machine
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: node-agents}
  podSelector: {}
  certificate:
    hostPath: {path: /etc/identity, certFile: node.crt, keyFile: node.key, caFile: ca.crt}
