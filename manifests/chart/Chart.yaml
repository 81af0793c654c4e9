apiVersion: v2
name: reconciler
description: Makes changes to a running Kubernetes fleet land safely.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.22.0-0"
