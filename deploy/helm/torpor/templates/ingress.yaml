{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := printf "*.%s" (splitList ":" $.Values.domain | first) }}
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
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "torpor.name" $ }}
                port: {name: http}
{{- end }}
{{- end }}
