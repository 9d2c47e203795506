# The agent as its chart renders it for client certificates. It cannot start like this: the three paths are
# placeholders with nothing mounted behind them, and it refuses HUB_CERTIFICATE_AUTHORITY beside CA_BUNDLE.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet-system
  labels:
    identity-webhook.io/inject: enabled
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: member-agent
  namespace: fleet-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: member-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: member-agent}
    spec:
      securityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
      containers:
        - name: member-agent
          image: member-agent
          args: [--use-ca-auth=true]
          securityContext: {readOnlyRootFilesystem: true}
          env:
            - {name: HUB_SERVER_URL, value: "https://hub.example.com"}
            - {name: CONFIG_PATH, value: /config/token}
            - {name: MEMBER_CLUSTER_NAME, value: member-1}
            - {name: HUB_CERTIFICATE_AUTHORITY, value: placeholder}
            - {name: IDENTITY_KEY, value: identity-key-path}
            - {name: IDENTITY_CERT, value: identity-cert-path}
            - {name: CA_BUNDLE, value: ca-bundle-path}
