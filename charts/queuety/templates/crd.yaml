{{- /* A template, because Helm never upgrades what is in a chart's crds folder. */ -}}
{{- if .Values.crds.install }}
{{ .Files.Get "files/queuetypools.yaml" | fromYaml | toYaml }}
{{- end }}
