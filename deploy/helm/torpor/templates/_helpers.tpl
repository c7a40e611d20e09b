{{/* The name of the release's objects. */}}
{{- define "torpor.name" -}}
{{- $name := contains "torpor" .Release.Name | ternary .Release.Name (printf "%s-torpor" .Release.Name) -}}
{{- if gt (len $name) 30 -}}
{{- fail (printf "the release's name is too long for its pods' names: %q must have at most 30 characters" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "torpor.selector" -}}
app.kubernetes.io/name: torpor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The name and labels of an object that the release has once. */}}
{{- define "torpor.metadata" -}}
name: {{ include "torpor.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "torpor.selector" . | nindent 2 }}
{{- end -}}

{{/* These two take (list $ POOL). */}}
{{- define "torpor.poolSelector" -}}
{{ include "torpor.selector" (first .) }}
torpor-pool: {{ last . | quote }}
{{- end -}}

{{- define "torpor.poolMetadata" -}}
name: {{ include "torpor.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "torpor.poolSelector" . | nindent 2 }}
{{- end -}}

{{/* Every pool by name, with its defaults filled in, as JSON. */}}
{{- define "torpor.pools" -}}
{{- $pools := dict -}}
{{- range $name, $own := .Values.pools -}}
{{- if kindIs "map" $own -}}
{{- $pool := mustMergeOverwrite (deepCopy $.Values.poolDefaults) (deepCopy $own) -}}
{{- if gt (int $pool.autoscaling.minReplicas) (int $pool.autoscaling.maxReplicas) -}}
{{- fail (printf "pools.%s.autoscaling: minReplicas is above maxReplicas" $name) -}}
{{- end -}}
{{- $_ := set $pools $name $pool -}}
{{- end -}}
{{- end -}}
{{- if not $pools -}}
{{- fail "pools: there must be at least one" -}}
{{- end -}}
{{- toJson $pools -}}
{{- end -}}

{{- define "torpor.url" -}}
{{- .Values.url | default (printf "%s://api.%s" (empty .Values.ingress.tlsSecret | ternary "http" "https") .Values.domain) -}}
{{- end -}}

{{/* The domain of each region that has one, and has workers in this release, as JSON. */}}
{{- define "torpor.ownRegions" -}}
{{- $regions := dict -}}
{{- range include "torpor.pools" . | fromJson -}}
{{- if hasKey ($.Values.regionDomains | default dict) .region -}}
{{- $_ := set $regions .region (get $.Values.regionDomains .region) -}}
{{- end -}}
{{- end -}}
{{- toJson $regions -}}
{{- end -}}
