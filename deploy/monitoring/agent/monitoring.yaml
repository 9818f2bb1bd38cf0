# Written by deploy/render.sh from the Helm chart.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: olmfleet-agent
  namespace: olmfleet
spec:
  groups:
    - name: olmfleet-agent
      rules:
        - alert: OlmfleetDown
          # Also when there is no pod to scrape.
          expr: absent(up{job="olmfleet-agent-metrics"} == 1)
          for: 5m
          labels: {severity: critical, job: olmfleet-agent-metrics}
          annotations:
            summary: No pod of olmfleet-agent answers.
        - alert: OlmfleetAgentNotActive
          expr: absent(olmfleet_agent_active == 1)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No agent manages this cluster. The agents' logs say what they wait for.
        - alert: OlmfleetResolverUnreachable
          expr: max(olmfleet_agent_resolver_connected) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Installs and upgrades wait for the resolver. Running operators are kept up.
        - alert: OlmfleetCatalogUnhealthy
          expr: catalogsource_ready == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: CatalogSource {{ $labels.namespace }}/{{ $labels.name }} cannot be read. Its status says why.
        - alert: OlmfleetOperatorNotRunning
          expr: csv_succeeded == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: ClusterServiceVersion {{ $labels.namespace }}/{{ $labels.name }} has not succeeded. Its status says why.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: olmfleet-agent
  namespace: olmfleet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: olmfleet
      app.kubernetes.io/component: agent
  endpoints:
    - port: metrics
      # Keeps the namespace of the object that a metric is about.
      honorLabels: true
