apiVersion: v2
name: torpor
description: Sandboxes that sleep when idle, and wake on any node
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
