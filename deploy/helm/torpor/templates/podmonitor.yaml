{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "torpor.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "torpor.selector" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "torpor.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials: {name: {{ quote .Values.operatorKey.secret }}, key: {{ quote .Values.operatorKey.key }}}
{{- end }}
