apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: hello.v1.0.0
spec:
  displayName: Hello
  description: An operator whose one pod does nothing.
  version: 1.0.0
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: AllNamespaces, supported: true}
  install:
    strategy: deployment
    spec:
      deployments:
        - name: hello
          spec:
            selector:
              matchLabels: {app: hello}
            template:
              metadata:
                labels: {app: hello}
              spec:
                containers:
                  - name: hello
                    image: registry.k8s.io/pause:3.9
