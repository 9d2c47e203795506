# kubelet makes a key for each pod, and your signer certifies it. Needs the PodCertificateRequest API.
apiVersion: identity-webhook.io/v1alpha1
kind: Identity
metadata:
  name: workload
spec:
  podSelector: {}
  certificate:
    podCertificate:
      signerName: example.com/workloads
      keyType: ECDSAP256
