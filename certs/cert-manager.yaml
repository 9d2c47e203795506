# A private CA for the chart's `servingCertificate.mode: certManager`. Apply it in the webhook's namespace.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: identity-webhook-self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: identity-webhook-ca
spec:
  isCA: true
  commonName: identity-webhook serving CA
  secretName: identity-webhook-ca
  duration: 87600h # ten years
  # cert-manager has no overlap between CAs. With the key kept, the old and the renewed CA verify the same certificates.
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: identity-webhook-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: identity-webhook-ca
spec:
  ca:
    secretName: identity-webhook-ca
