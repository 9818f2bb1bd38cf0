{{- if .Values.agent.enabled }}
{{- $role := list . "agent" }}
{{- if not (has .Values.agent.olm (list "replace" "observe" "steer")) }}
{{- fail "agent.olm must be replace, observe or steer" }}
{{- end }}
{{- $replaces := eq .Values.agent.olm "replace" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "olmfleet.metadata" $role | nindent 2 }}
---
{{ if $replaces }}{{ .Files.Get "files/roles.yaml" }}{{ else }}{{ include "olmfleet.rolesBesideOlm" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: olmfleet-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: olmfleet-agent}
subjects: [{kind: ServiceAccount, name: olmfleet-agent, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "olmfleet.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.agent.replicas }}
  selector:
    matchLabels: {{- include "olmfleet.labels" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "olmfleet.labels" "agent" | nindent 8 }}
    spec:
      serviceAccountName: olmfleet-agent
      {{- include "olmfleet.scheduling" $role | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "olmfleet.labels" "agent" | nindent 14 }}
      containers:
        - {{ include "olmfleet.container" $role | indent 10 | trim }}
          command: [/usr/bin/olmfleet-agent]
          args:
            - --leader-elect
            - --data-dir=/var/cache/olmfleet
            - --metrics-listen={{ $.Values.listenAddress }}:9090
            - --log-format=json
            {{- if not $replaces }}
            - --olm={{ .Values.agent.olm }}
            {{- else if .Values.agent.catalogPorts }}
            - --catalog-ports={{ .Values.agent.catalogPorts.first }}-{{ .Values.agent.catalogPorts.last }}
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- range $name, $key := dict "CLUSTER" "cluster" "JOIN_TOKEN" "token" "RESOLVER" "resolver" }}
            - name: OLMFLEET_{{ $name }}
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.agent.joinSecret }}, key: {{ $key }}}}
            {{- end }}
            - name: OLMFLEET_CA
              value: /etc/olmfleet/join/ca.crt
            {{- if $replaces }}
            - name: OLMFLEET_PACKAGES_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- end }}
            {{- range .Values.agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: packages, containerPort: 5443}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/olmfleet}
            - {name: join, mountPath: /etc/olmfleet/join, readOnly: true}
            {{- range .Values.agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: cache
          emptyDir: {}
        - name: join
          secret: {secretName: {{ quote .Values.agent.joinSecret }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- range .Values.agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "olmfleet.network" (list . "packages" "agent") }}
{{- end }}
