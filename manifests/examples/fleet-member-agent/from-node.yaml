# The same from files on each node, which uid or gid 65532 must be able to read. Only a cluster kind may use hostPath.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata:
  name: hub
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: fleet-system}
  podSelector:
    matchLabels: {app.kubernetes.io/name: member-agent}
  certificate:
    hostPath: {path: /etc/fleet/identity, caFile: ca.crt}
  onConflict: Replace
  removeEnv: [HUB_CERTIFICATE_AUTHORITY]
