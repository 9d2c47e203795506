{{- /* A template, because Helm never upgrades what is in a chart's crds/ directory. */ -}}
{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
