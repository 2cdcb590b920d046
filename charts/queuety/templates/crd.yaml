{{- /* A template, because Helm never upgrades what is in a chart's crds folder. */ -}}
{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/queuetypools.yaml" | fromYaml }}
{{- /* Deleting the definition would delete every pool, and their pods with them. */ -}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
