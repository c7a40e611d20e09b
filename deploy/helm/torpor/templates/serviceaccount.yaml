# Torpor never calls the Kubernetes API, so this account has no token and no role.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "torpor.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
