# Pods labelled app=uploads assume an IAM role with their ServiceAccount token.
# The role must trust the cluster's issuer, as an IAM OIDC provider, and that ServiceAccount.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: uploads
spec:
  podSelector:
    matchLabels: {app: uploads}
  aws:
    roleARN: arn:aws:iam::111122223333:role/uploads
    region: eu-west-1
