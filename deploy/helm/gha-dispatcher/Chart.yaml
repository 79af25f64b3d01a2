apiVersion: v2
name: gha-dispatcher
description: Starts one single-use runner for each queued GitHub Actions job
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
