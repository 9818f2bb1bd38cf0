apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: olmfleet
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: olmfleet}
  endpoints:
    - port: metrics
      # Keeps the namespace of the object that a metric is about.
      honorLabels: true
