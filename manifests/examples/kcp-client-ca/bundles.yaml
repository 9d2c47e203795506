# A client CA decides who may log in. Usage Mount adds no public root and sets no variable.
# The root shard accepts kcp's own CA and the operators'.
apiVersion: identity-webhook.io/v1alpha1
kind: CABundle
metadata:
  name: root-shard
  namespace: kcp
spec:
  usage: Mount
  podSelector:
    matchLabels: {app.kubernetes.io/component: rootshard}
  sources:
    - secret: {name: root-client-ca, key: tls.crt}
    - secret: {name: operators-ca, key: tls.crt}
  fileName: tls.crt
  mountPath: /etc/kcp/tls/ca/client
  onConflict: Replace  # the pod mounts the base CA there already
---
# Other shards accept whatever the root shard does.
apiVersion: identity-webhook.io/v1alpha1
kind: CABundle
metadata:
  name: shards
  namespace: kcp
spec:
  usage: Mount
  podSelector:
    matchLabels: {app.kubernetes.io/component: shard}
  sources:
    - bundle: root-shard
  fileName: tls.crt
  mountPath: /etc/kcp/tls/ca/client
  onConflict: Replace
---
# Only the front proxy also accepts the partners.
apiVersion: identity-webhook.io/v1alpha1
kind: CABundle
metadata:
  name: front-proxy
  namespace: kcp
spec:
  usage: Mount
  podSelector:
    matchLabels: {app.kubernetes.io/component: front-proxy}
  sources:
    - bundle: root-shard
    - secret: {name: partners-ca, key: tls.crt}
  fileName: tls.crt
  mountPath: /etc/kcp-front-proxy/client-ca
  onConflict: Replace
