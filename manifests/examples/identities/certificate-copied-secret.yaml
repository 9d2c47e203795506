# One certificate for two namespaces, whose pods ask for it with identity-webhook.io/identities: cluster/hub.
# The Secret hub-client is in the webhook's namespace. Both must be in the chart value secretNamespaces to get a copy.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata:
  name: hub
spec:
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: [shop, billing]}
  certificate:
    secret: {name: hub-client}
