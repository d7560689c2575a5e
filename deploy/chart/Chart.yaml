apiVersion: v2
name: refit
description: Upgrades and maintains Kubernetes nodes without hurting what runs on them
type: application
version: 0.1.0
appVersion: dev
# Refit needs the policy/v1 Eviction API.
kubeVersion: ">=1.22.0-0"
