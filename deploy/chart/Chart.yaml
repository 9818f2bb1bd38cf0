apiVersion: v2
name: olmfleet
description: Operator Lifecycle Manager for fleets of Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhooks' matchConditions are stable since then.
kubeVersion: ">=1.30.0-0"
