# A service principal with a certificate, for pods annotated identity-webhook.io/identities: reports.
# One file holds the certificate and its RSA key. For PEM, leave out passwordKey.
#   kubectl create secret generic reports --from-file=client.pfx --from-file=password
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: reports
spec:
  azure:
    type: ClientCertificate
    clientID: 11111111-1111-1111-1111-111111111111
    tenantID: 22222222-2222-2222-2222-222222222222
    secret: {name: reports, key: client.pfx, passwordKey: password}
