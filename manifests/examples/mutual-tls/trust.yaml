# Optional. Programs that know nothing of CA_BUNDLE, a JVM among them, trust the issuer beside the public roots.
# A container gets one Trust bundle, so if you have one already, add this source to it instead.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterCABundle
metadata:
  name: workloads
spec:
  usage: Trust
  namespaceSelector: {}
  podSelector: {}
  sources:
    - configMap: {name: identity-webhook-issuer, key: ca.crt}
  system: true
  java: true
