# The label on the namespace is all that an application needs.
apiVersion: v1
kind: Namespace
metadata:
  name: storefront
  labels:
    identity-webhook.io/inject: enabled
---
apiVersion: v1
kind: Pod
metadata:
  name: app
  namespace: storefront
spec:
  containers:
    - name: app
      image: app
