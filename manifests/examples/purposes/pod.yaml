# Each container prints the variables that it got.
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web}
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: app
      image: python:3.13-slim
      command: [sh, -c, env | grep ^IDENTITY_; sleep 86400]
    - name: log-shipper
      image: python:3.13-slim
      command: [sh, -c, env | grep ^IDENTITY_; sleep 86400]
