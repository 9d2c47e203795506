# Each pod gets a certificate of its own from cert-manager's CSI driver, which must be installed.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: mesh
spec:
  podSelector: {}
  certificate:
    csi:
      driver: csi.cert-manager.io
      volumeAttributes:
        csi.cert-manager.io/issuer-name: mesh-ca
        csi.cert-manager.io/dns-names: ${POD_NAME}.${POD_NAMESPACE}.svc.cluster.local
      caFile: ca.crt
