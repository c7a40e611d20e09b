{{- $image := required "image.name is required: build one with `make image-push IMAGE=REGISTRY/torpor:TAG`" .Values.image.name }}
{{- $domain := required "domain is required, as in sandboxes.example.com" .Values.domain }}
{{- $archive := required "archive.url is required, as in s3://BUCKET/PREFIX" .Values.archive.url }}
{{- if not (or .Values.archive.secret (contains "credentials=role" $archive)) }}
{{- fail "archive.secret is required, unless archive.url has credentials=role" }}
{{- end }}
{{- $shutdown := .Values.shutdown }}
{{- $pools := include "torpor.pools" . | fromJson }}
{{- $regions := include "torpor.ownRegions" . | fromJson }}
{{- range $name, $pool := $pools }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "torpor.poolMetadata" (list $ $name) | nindent 2 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ int $pool.replicas }}
  {{- else }}
  {{- /* Leaving out a count that was given before would reset it to one. */}}
  {{- with lookup "apps/v1" "Deployment" $.Release.Namespace (printf "%s-%s" (include "torpor.name" $) $name) | dig "spec" "replicas" 0 }}
  replicas: {{ int . }}
  {{- end }}
  {{- end }}
  # A worker stops only once its successor is ready to take its sandboxes.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ $pool.maxSurge }}
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "torpor.poolSelector" (list $ $name) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "torpor.poolSelector" (list $ $name) | nindent 8 }}
        {{- if hasKey $regions $pool.region }}
        torpor-region: {{ quote $pool.region }}
        {{- end }}
      {{- with $pool.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "torpor.name" $ }}
      automountServiceAccountToken: false
      # A Service named torpor would set TORPOR_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $shutdown.delaySeconds $shutdown.archiveSeconds $shutdown.drainSeconds }}
      {{- range $field := list "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $pool $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          # The pods that an upgrade is about to remove do not count.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "torpor.poolSelector" (list $ $name) | nindent 14 }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: worker
          image: {{ quote $image }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - serve
            - --data=/var/lib/torpor
            {{- if eq $pool.data.kind "hostPath" }}
            - --data-slots
            {{- end }}
            {{- if ne $pool.data.kind "volumeClaim" }}
            - --keep-free-percent={{ int $pool.data.keepFreePercent }}
            {{- end }}
            - --template-cache=/usr/local/share/torpor/templates
            - --listen=:7700
            - --peer-listen=:7701
            # The brackets suit both IPv4 and IPv6.
            - "--peer-address=[$(POD_IP)]:7701"
            - --worker-name=$(POD_NAME)
            - --worker-pool={{ $pool.joins | default $name }}
            {{- with $pool.region }}
            - --worker-region={{ . }}
            {{- end }}
            - --worker-millicpus=$(MILLICPUS)
            - --worker-max-sandboxes={{ int $pool.maxSandboxes }}
            {{- range $reserved, $other := $pools }}
            {{- range $other.teams }}
            - --reserve-pool={{ $other.joins | default $reserved }}={{ . }}
            {{- end }}
            {{- end }}
            - --domain={{ $domain }}
            {{- range $region, $own := $.Values.regionDomains }}
            - --region-domain={{ $region }}={{ $own }}
            {{- end }}
            {{- range $.Values.guard }}
            - {{ printf "--guard=%s" . | quote }}
            {{- end }}
            {{- if $.Values.privateE2BPorts }}
            - --private-e2b-ports
            {{- end }}
            - {{ printf "--url=%s" (include "torpor.url" $) | quote }}
            - {{ printf "--archive=%s" $archive | quote }}
            - --lease={{ int $.Values.leaseSeconds }}s
            - --drain-timeout={{ int $shutdown.drainSeconds }}s
            # The rest of archiveSeconds is for leaving the cluster in order.
            - --drain-archive-timeout={{ sub $shutdown.archiveSeconds 20 }}s
            {{- range concat $.Values.flags $pool.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: MILLICPUS
              valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}
            - name: TORPOR_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.database.secret }}, key: {{ quote $.Values.database.key }}}
            - name: TORPOR_OPERATOR_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.operatorKey.secret }}, key: {{ quote $.Values.operatorKey.key }}}
            {{- range $.Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $.Values.archive.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 7700}
            - {name: peer, containerPort: 7701}
          # It mounts disk images, and makes cgroups and network namespaces.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{ toJson $pool.resources }}
          # A first start may wait for PostgreSQL, and fetch or build the base template.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          # A restart costs every running sandbox its memory, so this one is patient.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 15
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ int $shutdown.delaySeconds | quote }}]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/torpor}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: data
          {{- if eq $pool.data.kind "hostPath" }}
          hostPath:
            path: {{ list $pool.data.hostPath $.Release.Namespace $.Release.Name $name | join "/" | clean | quote }}
            type: DirectoryOrCreate
          {{- else if eq $pool.data.kind "emptyDir" }}
          emptyDir: {}
          {{- else }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                {{- with $pool.data.storageClassName }}
                storageClassName: {{ quote . }}
                {{- end }}
                resources:
                  requests:
                    storage: {{ quote $pool.data.size }}
          {{- end }}
{{- end }}
