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
{{- range $region, $_ := include "torpor.ownRegions" . | fromJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "torpor.name" $ }}-{{ $region }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "torpor.selector" $ | nindent 4 }}
  {{- with $.Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $.Values.service.type }}
  selector:
    {{- include "torpor.selector" $ | nindent 4 }}
    torpor-region: {{ quote $region }}
  ports:
    - {name: http, port: {{ int $.Values.service.port }}, targetPort: http}
{{- end }}
