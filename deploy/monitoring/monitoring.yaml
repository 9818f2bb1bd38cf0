# Written by deploy/render.sh from the Helm chart.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: olmfleet
  namespace: olmfleet
spec:
  groups:
  - name: olmfleet
    rules:
    - alert: OlmfleetDown
      annotations:
        summary: No pod of {{ $labels.job }} answers.
      expr: max by (job) (up{job=~"olmfleet-(agent|resolver)-metrics"}) == 0
      for: 5m
      labels:
        severity: critical
    - alert: OlmfleetAgentNotActive
      annotations:
        summary: No agent manages this cluster. The agents' logs say what they wait
          for.
      expr: max(olmfleet_agent_active) == 0
      for: 10m
      labels:
        severity: critical
    - alert: OlmfleetResolverUnreachable
      annotations:
        summary: Installs and upgrades wait for the resolver. Running operators are
          kept up.
      expr: max(olmfleet_agent_resolver_connected) == 0
      for: 15m
      labels:
        severity: warning
    - alert: OlmfleetCatalogUnhealthy
      annotations:
        summary: CatalogSource {{ $labels.namespace }}/{{ $labels.name }} cannot be
          read. Its status says why.
      expr: catalogsource_ready == 0
      for: 15m
      labels:
        severity: warning
    - alert: OlmfleetOperatorNotRunning
      annotations:
        summary: ClusterServiceVersion {{ $labels.namespace }}/{{ $labels.name }}
          has not succeeded. Its status says why.
      expr: csv_succeeded == 0
      for: 30m
      labels:
        severity: warning
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: olmfleet
  namespace: olmfleet
spec:
  endpoints:
  - honorLabels: true
    port: metrics
  selector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
