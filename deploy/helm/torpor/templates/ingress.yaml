{{- with .Values.ingress }}
{{- if .enabled }}
{{- /* The Service of each host. */}}
{{- $services := dict }}
{{- range $region, $domain := include "torpor.ownRegions" $ | fromJson }}
{{- $_ := set $services (printf "*.%s" (splitList ":" $domain | first)) (printf "%s-%s" (include "torpor.name" $) $region) }}
{{- end }}
{{- $_ := set $services (printf "*.%s" (splitList ":" $.Values.domain | first)) (include "torpor.name" $) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "torpor.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - hosts: {{ keys $services | sortAlpha | toJson }}
      secretName: {{ quote . }}
  {{- end }}
  rules:
    {{- range $host, $service := $services }}
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $service }}
                port: {name: http}
    {{- end }}
{{- end }}
{{- end }}
