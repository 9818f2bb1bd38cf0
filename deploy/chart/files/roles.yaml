# A bundle may ship any object and ask for any right, and Kubernetes lets nobody grant a right that
# they do not hold. So the agent, like OLM, holds them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-agent
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
  - {nonResourceURLs: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [operators.coreos.com]
    resources: [subscriptions]
    verbs: [create, update, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, clusterserviceversions, installplans]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmfleet-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, clusterserviceversions, installplans, operatorgroups, subscriptions]
    verbs: [get, list, watch]
  - apiGroups: [packages.operators.coreos.com]
    resources: [packagemanifests, packagemanifests/icon]
    verbs: [get, list]
