{{- range $name, $pool := include "torpor.pools" . | fromJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "torpor.poolMetadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: {{ $pool.maxUnavailable }}
  # A worker that never became ready holds nothing, and must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "torpor.poolSelector" (list $ $name) | nindent 6 }}
{{- end }}
