# The Cinder driver lacks the node's CA. The cloud controller mounts it already, and gains no second mount.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-cinder-controllerplugin
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: csi-cinder-controllerplugin}
  template:
    metadata:
      labels: {app: csi-cinder-controllerplugin}
    spec:
      containers:
        - name: csi-attacher
          image: csi-attacher
          volumeMounts:
            - {name: socket-dir, mountPath: /csi}
        - name: cinder-csi-plugin
          image: cinder-csi-plugin
          args: [--cloud-config=/etc/config/cloud.conf]
          volumeMounts:
            - {name: socket-dir, mountPath: /csi}
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
      volumes:
        - {name: socket-dir, emptyDir: {}}
        - {name: cloud-config, secret: {secretName: cloud-config}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: openstack-cloud-controller-manager
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: openstack-cloud-controller-manager}
  template:
    metadata:
      labels: {app: openstack-cloud-controller-manager}
    spec:
      hostNetwork: true
      securityContext: {runAsUser: 1001}
      containers:
        - name: openstack-cloud-controller-manager
          image: openstack-cloud-controller-manager
          args: [--cloud-config=/etc/config/cloud.conf]
          volumeMounts:
            - {name: ca-certs, mountPath: /etc/ssl/certs, readOnly: true}
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
      volumes:
        - {name: ca-certs, hostPath: {path: /etc/ssl/certs, type: DirectoryOrCreate}}
        - {name: cloud-config, secret: {secretName: cloud-config}}
