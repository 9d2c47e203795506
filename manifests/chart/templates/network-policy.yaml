{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: identity-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "identity-webhook.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ .Values.ports.webhook }}
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: {{ .Values.ports.metrics }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if include "identity-webhook.hasBundleEndpoint" . }}
    - ports:
        - port: {{ include "identity-webhook.bundleEndpointPort" . }}
      {{- with .Values.networkPolicy.bundleEndpointFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
      {{- with .Values.networkPolicy.apiServerTo }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- $asksVault := contains "Vault" (include "identity-webhook.upstreamsAsked" .) }}
    {{- if $asksVault }}
    {{- /* A policy sees the port behind a Service, which is Vault's own whatever the address says. */}}
    {{- $host := (urlParse (((.Values.issuer.upstream).vault).address | default "")).host }}
    - ports:
        {{- $ports := .Values.networkPolicy.vaultPorts | default (list 8200) | toStrings }}
        {{- range prepend $ports (regexFind ":[0-9]+$" $host | trimPrefix ":" | default "443") | uniq }}
        - port: {{ atoi . }}
        {{- end }}
      {{- with .Values.networkPolicy.vaultTo }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- if (.Values.remoteSources).enabled }}
    - ports:
        {{- range .Values.networkPolicy.remoteSourcesPorts | default (list 443) }}
        - port: {{ . }}
        {{- end }}
        {{- with .Values.remoteSources.proxy }}
        - port: {{ trimSuffix "/" . | splitList ":" | last | atoi }}
        {{- end }}
      {{- with .Values.networkPolicy.remoteSourcesTo }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- if or $asksVault (.Values.remoteSources).enabled }}
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    {{- end }}
{{- end }}
