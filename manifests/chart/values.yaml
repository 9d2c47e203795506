# docs/install.md says which page covers each value. values.schema.json refuses unknown ones.

image:
  # A release's chart names its own image. With the chart from a clone, name one that you built with `make image`.
  repository: identity-webhook
  # Empty means the chart's appVersion.
  tag: ""
  # "sha256:...". It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Namespaces that never reach the webhook, whatever their labels. The release's own is always one.
excludeNamespaces: []
# Admit static pods' mirror pods without us in every namespace, not only in kube-system. It delays every other pod.
exemptMirrorPods: false
# Namespaces where the webhook may read and write Secrets. Each must exist already.
secretNamespaces: []
# Namespaces, addresses or CIDR ranges from which API servers call, besides kube-system. Other pods are refused.
# See docs/security.md.
trustedCallers: []

fastRotation:
  # Off by default, because it needs permission to patch pods.
  enabled: false
  podsPerSecond: 20

etcd:
  # The cluster's --quota-backend-bytes. ClusterCABundles' copies are paced, or refused, to stay within half of it.
  quotaMiB: 2048

clusterTrustBundles:
  # Lets a ClusterCABundle read ClusterTrustBundles, and be delivered as them. Off by default, because it needs permissions.
  enabled: false

# The sources `url` and `spiffeBundle` of a ClusterCABundle. See docs/federation.md.
remoteSources:
  # Off by default, because the leader then calls the addresses that they name.
  enabled: false
  # Such as http://proxy.example.com:3128.
  proxy: ""
  # A Secret in the release's namespace, with the proxy's username and password. It is read at start.
  proxySecret: ""
  # Hosts, domains and address ranges to call directly.
  noProxy: []

# See docs/restarts.md. The issuer rolls workloads for their certificates even without `enabled`, and obeys the other values.
restarts:
  # Rolls those that ask for it with `restart: OnChange`. Off by default, because it needs permission to patch workloads.
  enabled: false
  # How many workloads roll at a time, across the cluster.
  concurrent: 1
  # How long contents must stay the same before anything restarts for them.
  quietSeconds: 30
  # After this long, a rollout counts as failed.
  timeoutSeconds: 600
  # When restarts may begin. With none, at any time.
  # For example: [{days: [Sat, Sun], start: "02:00", duration: 4h, timeZone: Europe/Berlin}]
  windows: []

# A built-in CA that gives workloads their certificates.
issuer:
  # Off by default, because it needs permission to create and update Secrets in every namespace, and to roll workloads.
  # Left unset here, so that the chart can tell a switch that was forgotten from one that was turned off.
  # enabled: false
  # Of the SPIFFE IDs.
  trustDomain: cluster.local
  # Of the DNS names. It should be your cluster's DNS domain.
  clusterDomain: cluster.local
  # Our CA may sign names under svc, and under these. With localhost it may also sign 127.0.0.1 and ::1.
  permittedDomains: []
  # false lets it sign any name, which short ones such as "{service}" need. A change of either makes a new CA.
  nameConstraints: true
  # How long each generation of the CA signs, in h, m and s. Under an hour is for trials only.
  rotateEvery: 8760h
  # Sign with your own intermediate: a Secret in the release's namespace, with tls.crt, tls.key and ca.crt.
  secretName: ""
  # Or have your company's PKI sign one, whose key stays in memory. Set one of the two. See docs/company-pki.md.
  upstream:
    certManager:
      issuerRef: {name: "", kind: ClusterIssuer, group: cert-manager.io}
    # caConfigMap verifies Vault's own certificate, by its key ca.crt. Empty means the public roots.
    vault: {address: "", namespace: "", pkiPath: pki, authPath: kubernetes, role: "", caConfigMap: ""}
    # In the release's namespace, with the key ca.crt: what pods trust, and what every answer must lead to.
    rootsConfigMap: ""
  # Vault or CertManager, while a change away from it is under way. It keeps the access that the old signer needs.
  previousUpstream: ""
  # Short is ACCOUNT@NAMESPACE, and Qualified is ACCOUNT@NAMESPACE.TRUST_DOMAIN.
  # Empty means Short, but with secretName, upstream or bundleEndpoint you must choose.
  commonName: ""
  # Serves our roots to other trust domains, as a SPIFFE bundle. See docs/federation.md.
  bundleEndpoint:
    enabled: false
    # How long a new root is served before it signs, for the other clusters to fetch it and roll their pods.
    leadTime: 24h
    serviceType: ClusterIP
    serviceAnnotations: {}

# Honour the ServiceAccount annotations of these clouds' own webhooks: azure, aws, gcp.
cloudAnnotations: []
aws:
  defaultRegion: ""
  stsRegionalEndpoint: false
azure:
  tenantID: ""
  # Public, USGovernment or China. Empty means Public.
  cloud: ""
  # Of the federated token. Empty means api://AzureADTokenExchange.
  audience: ""

servingCertificate:
  # selfManaged, certManager or secret.
  mode: selfManaged
  # selfManaged: how long each step of a renewal waits for every API server to see the last one.
  overlapSeconds: 300
  # certManager and secret: the Secret with tls.crt and tls.key.
  secretName: identity-webhook-serving
  # certManager: the default is the issuer in certs/cert-manager.yaml.
  issuerRef:
    kind: Issuer
    name: identity-webhook-ca
  # secret: the PEM of the CAs that the API server should trust.
  caBundle: ""

logLevel: info
# How long an API server waits for us. It leaves room for a live read, which we give up after 3 s.
timeoutSeconds: 10
# How long a stopping replica goes on serving, while API servers learn that it has left the Service.
shutdownDelaySeconds: 10

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  # No CPU limit: throttling would delay every pod's creation.
  limits:
    memory: 512Mi
podDisruptionBudget:
  enabled: true
# Empty means the chart's own class, of the highest priority outside the system classes.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Empty means a preference for different nodes and zones.
topologySpreadConstraints: []
# Taints of a cluster that is still starting, whose other pods may be waiting for the webhook.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists, effect: NoSchedule}
podLabels: {}
podAnnotations: {}
# Set an ID to null where the platform assigns it.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# For API servers that cannot reach pod addresses. The ports below must then be free on the node, and networkPolicy has no effect.
hostNetwork: false
# The pod's. Those of the Services stay 443 and 8080.
ports:
  webhook: 8443
  metrics: 8080
  bundleEndpoint: 8444

networkPolicy:
  # Left unset, like issuer.enabled.
  # enabled: false
  # NetworkPolicy peers. Empty means anywhere, since no selector can name an API server.
  webhookFrom: []
  metricsFrom: []
  bundleEndpointFrom: []
  # By default the webhook calls nothing but the API server.
  apiServerTo: []
  apiServerPorts: [443, 6443]
  # With remoteSources.enabled. DNS and the proxy's port are opened too.
  remoteSourcesTo: []
  remoteSourcesPorts: [443]
  # With issuer.upstream.vault, it may also ask DNS, and call these peers on these ports and on that of Vault's address.
  # While you leave a Vault, its address is gone, so list its port here.
  vaultTo: []
  vaultPorts: [8200]

admissionPolicy:
  # Confines what the webhook's own ServiceAccount may write. See docs/security.md.
  enabled: true
  # The labels, annotations and finalizers that your other mutating webhooks add to issued Secrets.
  allowedMetadataKeys: []
  # The names of the ConfigMaps that bundles may have as targets. It holds even without the policy.
  targetNames: []
crds:
  install: true
# For the MutatingWebhookConfiguration. It has admissions.enforcer/disabled: "true" unless you set that here.
registrationAnnotations: {}
# Lets through an upgrade that the chart refuses. The refusal gives the number of the revision, which skips the checks
# only once. `true` skips them always.
skipUpgradeChecks: false

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  # What Grafana's sidecar looks for.
  labels:
    grafana_dashboard: "1"
