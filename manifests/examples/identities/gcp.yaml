# Pods labelled app=analytics act in Google Cloud as their own federated principal.
# The provider must trust the cluster's issuer, and allow the audience sts.googleapis.com.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: analytics
spec:
  podSelector:
    matchLabels: {app: analytics}
  gcp:
    workloadIdentityProvider: projects/123456789/locations/global/workloadIdentityPools/clusters/providers/prod
