# Also publishes the identity as the Secret that Azure Service Operator uses for this namespace.
# The namespace must be in the chart value secretNamespaces.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: operator
spec:
  azure:
    type: WorkloadIdentity
    clientID: 11111111-1111-1111-1111-111111111111
    tenantID: 22222222-2222-2222-2222-222222222222
    subscriptionID: 33333333-3333-3333-3333-333333333333
    asoSecretName: aso-credential
