# Pods labelled app=checkout exchange their ServiceAccount token for an Entra token.
# The application needs a federated credential for the cluster's issuer and that ServiceAccount.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: checkout
spec:
  podSelector:
    matchLabels: {app: checkout}
  azure:
    type: WorkloadIdentity
    clientID: 11111111-1111-1111-1111-111111111111
    tenantID: 22222222-2222-2222-2222-222222222222
