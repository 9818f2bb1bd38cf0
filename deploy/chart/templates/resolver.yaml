{{- if .Values.resolver.enabled }}
{{- $role := list . "resolver" }}
{{- with .Values.resolver }}
apiVersion: v1
kind: Service
metadata:
  {{- include "olmfleet.metadata" $role | nindent 2 }}
  {{- with .service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ quote .service.type }}
  selector: {{- include "olmfleet.labels" "resolver" | nindent 4 }}
  ports: [{name: grpc, port: 8443, targetPort: grpc}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "olmfleet.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  serviceName: olmfleet-resolver-metrics
  selector:
    matchLabels: {{- include "olmfleet.labels" "resolver" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "olmfleet.labels" "resolver" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "olmfleet.scheduling" $role | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with .fsGroup }}
        fsGroup: {{ int . }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      containers:
        - {{ include "olmfleet.container" $role | indent 10 | trim }}
          args:
            - resolver
            - --listen={{ $.Values.listenAddress }}:8443
            - --data-dir=/var/lib/olmfleet/data
            - --metrics-listen={{ $.Values.listenAddress }}:9090
            - --log-format=json
            - --tls-name=olmfleet-resolver.$(POD_NAMESPACE).svc
            {{- range .tlsNames }}
            - {{ print "--tls-name=" . | quote }}
            {{- end }}
            {{- range .allowedRegistries }}
            - {{ print "--allow-registry=" . | quote }}
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- range .extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: data, mountPath: /var/lib/olmfleet}
            - {name: tmp, mountPath: /tmp}
            {{- range .extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- range .extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .storage.size }}}}
        {{- with .storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}
---
{{ include "olmfleet.network" (list . "grpc" "resolver") }}
{{- end }}
