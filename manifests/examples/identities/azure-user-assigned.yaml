# A default for one namespace: a user-assigned managed identity, which must already be assigned to the nodes.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: storage-reader
spec:
  podSelector: {}
  azure:
    type: UserAssigned
    clientID: 11111111-1111-1111-1111-111111111111
    # Optional. No SDK reads AZURE_RESOURCE_ID: it is for your code to pass on.
    resourceID: /subscriptions/33333333-3333-3333-3333-333333333333/resourceGroups/shop/providers/Microsoft.ManagedIdentity/userAssignedIdentities/storage-reader
