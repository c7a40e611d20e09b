{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "torpor.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "torpor.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7700}]
    - ports: [{port: 7701}]
      from:
        - podSelector:
            matchLabels:
              {{- include "torpor.selector" . | nindent 14 }}
        {{- range .Values.networkPolicy.peerRanges }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
