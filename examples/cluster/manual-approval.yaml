# Each plan waits for a person, the pods get limits, and deleting the Subscription uninstalls.
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: hello
  namespace: team
  annotations:
    olmfleet.io/on-delete: uninstall
spec:
  name: hello
  source: examples
  sourceNamespace: olm
  installPlanApproval: Manual
  config:
    resources:
      limits: {memory: 64Mi}
