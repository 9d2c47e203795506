# Every pod of the namespace gets a ServiceAccount token that only Vault accepts, in $IDENTITY_TOKEN_FILE.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: vault
spec:
  podSelector: {}
  token:
    audience: vault
    expirationSeconds: 600
