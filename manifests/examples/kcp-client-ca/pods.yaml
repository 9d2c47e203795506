# kcp's pods, cut down to the flag and the mount that matter here.
apiVersion: v1
kind: Pod
metadata:
  name: root-shard
  namespace: kcp
  labels: {app.kubernetes.io/component: rootshard}
spec:
  containers:
    - name: kcp
      image: kcp
      args: [--client-ca-file=/etc/kcp/tls/ca/client/tls.crt]
      volumeMounts:
        - {name: client-ca, mountPath: /etc/kcp/tls/ca/client, readOnly: true}
  volumes:
    - {name: client-ca, secret: {secretName: root-client-ca}}
---
apiVersion: v1
kind: Pod
metadata:
  name: shard
  namespace: kcp
  labels: {app.kubernetes.io/component: shard}
spec:
  containers:
    - name: kcp
      image: kcp
      args: [--client-ca-file=/etc/kcp/tls/ca/client/tls.crt]
      volumeMounts:
        - {name: client-ca, mountPath: /etc/kcp/tls/ca/client, readOnly: true}
  volumes:
    - {name: client-ca, secret: {secretName: root-client-ca}}
---
apiVersion: v1
kind: Pod
metadata:
  name: front-proxy
  namespace: kcp
  labels: {app.kubernetes.io/component: front-proxy}
spec:
  containers:
    - name: kcp-front-proxy
      image: kcp
      args: [--client-ca-file=/etc/kcp-front-proxy/client-ca/tls.crt]
      volumeMounts:
        - {name: client-ca, mountPath: /etc/kcp-front-proxy/client-ca, readOnly: true}
  volumes:
    - {name: client-ca, secret: {secretName: root-client-ca}}
