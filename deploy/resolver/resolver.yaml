# Written by deploy/render.sh from the Helm chart.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: olmfleet-resolver
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
      app.kubernetes.io/component: resolver
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: ["monitoring"]}
---
apiVersion: v1
kind: Service
metadata:
  name: olmfleet-resolver
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
spec:
  type: "ClusterIP"
  selector:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
  ports:
    - {name: grpc, port: 8443, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: olmfleet-resolver-metrics
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
  ports: [{name: metrics, port: 9090, targetPort: metrics}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: olmfleet-resolver
  namespace: "olmfleet"
  labels:
    app.kubernetes.io/name: olmfleet
    app.kubernetes.io/component: resolver
spec:
  replicas: 1
  serviceName: olmfleet-resolver-metrics
  selector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
      app.kubernetes.io/component: resolver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: olmfleet
        app.kubernetes.io/component: resolver
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: resolver
          image: "olmfleet:0.1.0"
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              ephemeral-storage: 1Gi
              memory: 256Mi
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
          args:
            - resolver
            - --listen=0.0.0.0:8443
            - --data-dir=/var/lib/olmfleet/data
            - --metrics-listen=0.0.0.0:9090
            - --log-format=json
            - --tls-name=olmfleet-resolver.$(POD_NAMESPACE).svc
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: data, mountPath: /var/lib/olmfleet}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: "10Gi"}}
