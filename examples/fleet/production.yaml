# Patch releases from a catalog image go out by themselves: a day on staging, then on Saturday nights.
# The resolver needs --allow-registry registry.example.
apiVersion: olmfleet.io/v1
kind: Catalog
metadata: {name: platform}
spec:
  image: registry.example/platform-catalog:latest
  pollInterval: 10m
---
apiVersion: olmfleet.io/v1
kind: FleetSubscription
metadata: {name: cert-manager}
spec:
  clusterSelector: env in (staging,prod)
  namespace: cert-manager
  catalog: platform
  package: cert-manager
  version: 1.16.x
  config:
    resources:
      limits: {memory: 256Mi}
  overrides:
    - clusterSelector: size=large
      config:
        resources:
          limits: {memory: 1Gi}
  healthChecks:
    - apiVersion: cert-manager.io/v1
      kind: ClusterIssuer
      expression: self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
  rollout:
    waves:
      - {name: staging, clusterSelector: env=staging, soak: 1d}
      - {name: early, percent: 10}
    maxConcurrent: 5%
    soak: 1h
    windows: [{days: [Sat], start: "22:00", end: "04:00", timeZone: Europe/Berlin}]
