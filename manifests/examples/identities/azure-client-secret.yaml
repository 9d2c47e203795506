# A service principal with a client secret, for pods annotated identity-webhook.io/identities: billing.
#   kubectl create secret generic billing --from-file=AZURE_CLIENT_SECRET=secret.txt
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: billing
spec:
  azure:
    type: ClientSecret
    clientID: 11111111-1111-1111-1111-111111111111
    tenantID: 22222222-2222-2222-2222-222222222222
    secret: {name: billing}
