# No node is ready until the cloud controller runs, so it cannot wait for the webhook. Inject it beforehand:
#   identity-webhook bundle --clouds-yaml clouds.yaml --cloud private --name openstack -o manifest > bundle.yaml
#   identity-webhook inject --standalone --config bundle.yaml -f cloud-controller.yaml > first-boot.yaml
#   kubectl apply --server-side -f first-boot.yaml
# Leave ca-file out of cloud.conf, and the controller follows SSL_CERT_FILE like any Go program.
# Or set it to /var/run/identity-webhook/trust/ca.crt.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cloud-controller
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: cloud-controller}
  template:
    metadata:
      labels: {app: cloud-controller}
    spec:
      hostNetwork: true
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      containers:
        - name: cloud-controller
          image: openstack-cloud-controller-manager
          args: [--cloud-config=/etc/config/cloud.conf]
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
      volumes:
        - {name: cloud-config, secret: {secretName: cloud-config}}
