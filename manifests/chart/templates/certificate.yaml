{{- if eq .Values.servingCertificate.mode "certManager" -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: identity-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "identity-webhook.labels" . | nindent 4 }}
spec:
  secretName: {{ .Values.servingCertificate.secretName | quote }}
  dnsNames:
    - identity-webhook.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Always
  issuerRef:
    {{- toYaml .Values.servingCertificate.issuerRef | nindent 4 }}
{{- end }}
