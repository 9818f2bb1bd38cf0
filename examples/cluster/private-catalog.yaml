# A catalog image that only this namespace sees. The agent pulls it, so the password stays in the cluster.
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: team, namespace: team}
spec:
  sourceType: grpc
  image: registry.example/team/catalog:latest
  secrets: [registry-login]
  updateStrategy:
    registryPoll: {interval: 10m}
