# A team's namespace with one operator, pinned to a version.
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: team, namespace: team}
spec:
  targetNamespaces: [team]
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: hello
  namespace: team
  annotations:
    olmfleet.io/version: 1.0.0
spec:
  name: hello
  channel: stable
  source: examples
  # The resolver's catalogs appear in the global catalog namespace, which need not exist.
  sourceNamespace: olm
