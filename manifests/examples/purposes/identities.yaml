# Two certificates and two tokens for one container, and none for its sidecar.
#
# The certificate that it shows to browsers, from a Secret that you or cert-manager made.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata: {name: public, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  skipContainers: [log-shipper]
  purpose: server
  certificate:
    secret: {name: web-tls}
---
# The one that it shows to other services. It needs the chart value issuer.enabled.
apiVersion: identity-webhook.io/v1alpha1
kind: ClusterIdentity
metadata: {name: caller}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
  podSelector: {matchLabels: {app: web}}
  skipContainers: [log-shipper]
  purpose: client
  # The program is to read IDENTITY_CLIENT_CREDENTIALS, which holds both.
  skipEnv: [IDENTITY_CLIENT_CERT, IDENTITY_CLIENT_KEY]
  certificate:
    issued: {}
---
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata: {name: vault, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  skipContainers: [log-shipper]
  purpose: vault
  token: {audience: vault}
---
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata: {name: message-bus, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  skipContainers: [log-shipper]
  purpose: message-bus
  token: {audience: bus.example.com}
