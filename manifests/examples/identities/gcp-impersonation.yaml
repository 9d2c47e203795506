# Pods labelled app=exports act as a Google service account, which their federated principal may impersonate.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: exports
spec:
  podSelector:
    matchLabels: {app: exports}
  gcp:
    workloadIdentityProvider: projects/123456789/locations/global/workloadIdentityPools/clusters/providers/prod
    serviceAccountEmail: exports@shop-prod.iam.gserviceaccount.com
