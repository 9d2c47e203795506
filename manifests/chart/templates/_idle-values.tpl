{{- /*
One sentence for each value that is set and has no effect, a line each. NOTES.txt prints them. The Deployment carries
them too, since neither `helm template` nor a parent chart shows our notes.

Each group is a switch and the values that depend on it, with their defaults. A value that is empty or at its default
counts as not set.
*/ -}}
{{- define "identity-webhook.idleValues" -}}
{{- $v := .Values }}
{{- $clouds := $v.cloudAnnotations | default list }}
{{- $mode := $v.servingCertificate.mode }}
{{- $groups := list
  (dict "needs" "fastRotation.enabled=true" "isOn" $v.fastRotation.enabled "defaults" (dict "fastRotation.podsPerSecond" 20))
  (dict "needs" "restarts.enabled=true or issuer.enabled=true" "isOn" (or ($v.restarts).enabled ($v.issuer).enabled) "defaults" (dict
    "restarts.concurrent" 1 "restarts.quietSeconds" 30 "restarts.timeoutSeconds" 600 "restarts.windows" ""))
  (dict "needs" "issuer.enabled=true" "isOn" ($v.issuer).enabled "defaults" (dict
    "issuer.trustDomain" "cluster.local" "issuer.clusterDomain" "cluster.local" "issuer.rotateEvery" "8760h"
    "issuer.permittedDomains" ""
    "issuer.commonName" "" "issuer.previousUpstream" "" "issuer.secretName" "" "admissionPolicy.allowedMetadataKeys" ""))
  (dict "needs" "issuer.enabled=true and issuer.bundleEndpoint.enabled=true" "isOn" (include "identity-webhook.hasBundleEndpoint" .)
    "defaults" (dict "ports.bundleEndpoint" 8444 "networkPolicy.bundleEndpointFrom" ""
      "issuer.bundleEndpoint" (dict "enabled" false "leadTime" "24h" "serviceType" "ClusterIP" "serviceAnnotations" dict)))
  (dict "needs" "remoteSources.enabled=true" "isOn" ($v.remoteSources).enabled "defaults" (dict
    "remoteSources.proxy" "" "remoteSources.noProxy" "" "networkPolicy.remoteSourcesTo" ""
    "networkPolicy.remoteSourcesPorts" (list 443)))
  (dict "needs" "remoteSources.enabled=true and remoteSources.proxy" "isOn" (and ($v.remoteSources).enabled ($v.remoteSources).proxy)
    "defaults" (dict "remoteSources.proxySecret" ""))
  (dict "needs" "aws in cloudAnnotations" "isOn" (has "aws" $clouds) "defaults" (dict
    "aws.defaultRegion" "" "aws.stsRegionalEndpoint" ""))
  (dict "needs" "azure in cloudAnnotations" "isOn" (has "azure" $clouds) "defaults" (dict
    "azure.tenantID" "" "azure.cloud" "" "azure.audience" ""))
  (dict "needs" "servingCertificate.mode=selfManaged" "isOn" (eq $mode "selfManaged") "defaults" (dict
    "servingCertificate.overlapSeconds" 300))
  (dict "needs" "servingCertificate.mode=certManager or secret" "isOn" (ne $mode "selfManaged") "defaults" (dict
    "servingCertificate.secretName" "identity-webhook-serving"))
  (dict "needs" "servingCertificate.mode=certManager" "isOn" (eq $mode "certManager") "defaults" (dict
    "servingCertificate.issuerRef" (dict "kind" "Issuer" "name" "identity-webhook-ca")))
  (dict "needs" "networkPolicy.enabled=true" "isOn" $v.networkPolicy.enabled "defaults" (dict
    "networkPolicy.webhookFrom" "" "networkPolicy.metricsFrom" "" "networkPolicy.apiServerTo" ""
    "networkPolicy.bundleEndpointFrom" "" "networkPolicy.remoteSourcesTo" "" "networkPolicy.remoteSourcesPorts" (list 443)
    "networkPolicy.apiServerPorts" (list 443 6443)))
  (dict "needs" "networkPolicy.enabled=true and issuer.upstream.vault" "defaults" (dict "networkPolicy.vaultTo" "" "networkPolicy.vaultPorts" (list 8200))
    "isOn" (and $v.networkPolicy.enabled (contains "Vault" (include "identity-webhook.upstreamsAsked" .))))
  (dict "needs" "hostNetwork=false" "isOn" (not $v.hostNetwork) "defaults" (dict "networkPolicy.enabled" ""))
  (dict "needs" "serviceMonitor.enabled=true" "isOn" $v.serviceMonitor.enabled "defaults" (dict
    "serviceMonitor.interval" "30s" "serviceMonitor.labels" ""))
  (dict "needs" "prometheusRule.enabled=true" "isOn" $v.prometheusRule.enabled "defaults" (dict "prometheusRule.labels" ""))
  (dict "needs" "dashboard.enabled=true" "isOn" $v.dashboard.enabled "defaults" (dict
    "dashboard.labels" (dict "grafana_dashboard" "1")))
}}
{{- range $group := $groups }}
  {{- range $path, $default := $group.defaults }}
    {{- $keys := splitList "." $path }}
    {{- $value := get (get $v (first $keys) | default dict) (last $keys) }}
    {{- if and (not $group.isOn) $value (ne (toJson $value) (toJson $default)) }}
      {{- print $path " has no effect without " $group.needs ".\n" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $key, $port := dict "webhookFrom" "the webhook's port" "metricsFrom" "the metrics" }}
  {{- if and $v.networkPolicy.enabled (not (get $v.networkPolicy $key)) }}
    {{- print "networkPolicy.enabled leaves " $port " open to everyone without networkPolicy." $key ".\n" }}
  {{- end }}
{{- end }}
{{- if and (eq (toJson ($v.issuer).nameConstraints) "false") (not $v.issuer.enabled) }}
  {{- print "issuer.nameConstraints has no effect without issuer.enabled=true.\n" }}
{{- end }}
{{- $upstream := ($v.issuer).upstream | default dict }}
{{- if and (or $upstream.rootsConfigMap ($upstream.vault).address (($upstream.certManager).issuerRef).name) (not $v.issuer.enabled) }}
  {{- print "issuer.upstream has no effect without issuer.enabled=true.\n" }}
{{- end }}
{{- if eq (toJson $v.enabled) "false" }}
  {{- print "enabled=false has no effect without a parent chart that names it as a condition.\n" }}
{{- end }}
{{- end }}
