# The next version: staging first, and production when a person says so.
apiVersion: olmfleet.io/v1
kind: FleetSubscription
metadata: {name: hello}
spec:
  namespace: hello
  catalog: examples
  package: hello
  version: 1.1.0
  rollout:
    stableFor: 2s
    waves:
      - {name: staging, clusterSelector: env=staging}
      - {name: prod, clusterSelector: env=prod, approval: Manual}
