# One operator on every cluster.
apiVersion: olmfleet.io/v1
kind: FleetSubscription
metadata: {name: hello}
spec:
  namespace: hello
  catalog: examples
  package: hello
  version: 1.0.0
  rollout:
    stableFor: 2s
