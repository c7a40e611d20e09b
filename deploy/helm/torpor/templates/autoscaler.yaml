{{- range $name, $pool := include "torpor.pools" . | fromJson }}
{{- with $pool.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "torpor.poolMetadata" (list $ $name) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "torpor.name" $ }}-{{ $name }}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric:
          name: torpor_worker_load
        target:
          type: AverageValue
          averageValue: {{ mul .targetLoadPercent 10 }}m
  behavior:
    # A refusal raises the load for a minute, which should double the pool only once.
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
    # Each worker that goes sends its sandboxes through the archive to the others.
    scaleDown:
      stabilizationWindowSeconds: {{ int .scaleDownAfterSeconds }}
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
        - {type: Percent, value: 10, periodSeconds: 120}
{{- end }}
{{- end }}
{{- end }}
