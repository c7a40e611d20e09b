apiVersion: v1
kind: Service
metadata:
  {{- include "torpor.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # A worker of any pool answers any request.
  selector:
    {{- include "torpor.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
