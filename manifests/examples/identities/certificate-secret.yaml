# Every pod of the namespace gets the client certificate in its Secret client-tls.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: client
spec:
  podSelector: {}
  certificate:
    secret:
      name: client-tls
      caKey: ca.crt  # without it, CA_BUNDLE is not set
