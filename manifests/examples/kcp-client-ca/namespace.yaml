# The bundles read Secrets here, so install the chart with: --set 'secretNamespaces={kcp}'
apiVersion: v1
kind: Namespace
metadata:
  name: kcp
  labels:
    identity-webhook.io/inject: enabled
