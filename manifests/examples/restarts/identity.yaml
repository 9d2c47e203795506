# A certificate for programs that read theirs only once. It needs the chart values issuer.enabled and restarts.enabled.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata:
  name: restarted
spec:
  namespaceSelector: {}
  podSelector: {matchLabels: {app: nginx}}
  restart: OnChange # when the certificate that a pod started with enters its last third
  certificate:
    issued: {lifetime: 24h}
