# The CRDs, then the webhook, then your bundles and identities. Your workloads' Kustomizations depend on the last.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: identity-webhook-crds, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: identity-webhook}
  path: manifests/crds
  interval: 10m
  prune: false
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: identity-webhook, namespace: flux-system}
spec:
  dependsOn: [{name: identity-webhook-crds}]
  sourceRef: {kind: GitRepository, name: identity-webhook}
  path: manifests
  images: [{name: identity-webhook, newName: registry.example.com/identity-webhook}]
  interval: 10m
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: trust, namespace: flux-system}
spec:
  dependsOn: [{name: identity-webhook}]
  sourceRef: {kind: GitRepository, name: identity-webhook}
  path: manifests/examples/egress-proxy
  interval: 10m
  timeout: 15m  # a change may wait ten minutes for room in etcd
  prune: true
  wait: true
  healthCheckExprs:
    - &health
      apiVersion: identity-webhook.io/v1alpha1
      kind: CABundle
      current: >-
        status.conditions.exists(c, c.type == 'Ready' && c.observedGeneration == metadata.generation && c.status == 'True')
      # Three reasons pass by themselves, and a new resource's source may be later in the same apply.
      failed: >-
        status.conditions.exists(c, c.type == 'Ready' && c.observedGeneration == metadata.generation && c.status == 'False'
        && !(c.reason in ['Issuing', 'Fetching', 'ChangeWaiting'])
        && (c.reason != 'SourceMissing' || (has(status.built) && status.built)))
    - {<<: *health, kind: ClusterCABundle}
    - {<<: *health, kind: Identity}
    - {<<: *health, kind: ClusterIdentity}
