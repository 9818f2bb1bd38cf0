# Written by deploy/render.sh from the Helm chart.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: olmfleet-agent
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
      app.kubernetes.io/component: agent
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: packages}]
    - ports: [{port: 7100, endPort: 7355}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: ["monitoring"]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: olmfleet-agent
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: agent
---
# A bundle may ship any object and ask for any right, and Kubernetes lets nobody grant a right that
# they do not hold. So the agent, like OLM, holds them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-agent
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
  - {nonResourceURLs: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [operators.coreos.com]
    resources: [subscriptions]
    verbs: [create, update, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, clusterserviceversions, installplans]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, clusterserviceversions, installplans, operatorgroups, subscriptions]
    verbs: [get, list, watch]
  - apiGroups: [packages.operators.coreos.com]
    resources: [packagemanifests, packagemanifests/icon]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: olmfleet-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: olmfleet-agent}
subjects: [{kind: ServiceAccount, name: olmfleet-agent, namespace: "olmfleet"}]
---
apiVersion: v1
kind: Service
metadata:
  name: olmfleet-agent-metrics
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: agent
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: agent
  ports: [{name: metrics, port: 9090, targetPort: metrics}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: olmfleet-agent
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: agent
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: olmfleet
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: olmfleet-agent
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: olmfleet
              app.kubernetes.io/component: agent
      containers:
        - name: agent
          image: "olmfleet:0.1.0"
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 10m
              ephemeral-storage: 1Gi
              memory: 64Mi
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 450
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [/usr/bin/olmfleet-agent]
          args:
            - --leader-elect
            - --data-dir=/var/cache/olmfleet
            - --metrics-listen=0.0.0.0:9090
            - --log-format=json
            - --catalog-ports=7100-7355
          env:
            - name: OLMFLEET_CLUSTER
              valueFrom: {secretKeyRef: {name: "olmfleet-join", key: cluster}}
            - name: OLMFLEET_JOIN_TOKEN
              valueFrom: {secretKeyRef: {name: "olmfleet-join", key: token}}
            - name: OLMFLEET_RESOLVER
              valueFrom: {secretKeyRef: {name: "olmfleet-join", key: resolver}}
            - name: OLMFLEET_CA
              value: /etc/olmfleet/join/ca.crt
            - name: OLMFLEET_PACKAGES_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: packages, containerPort: 5443}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/olmfleet}
            - {name: join, mountPath: /etc/olmfleet/join, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {}
        - name: join
          secret: {secretName: "olmfleet-join", items: [{key: ca.crt, path: ca.crt}]}
