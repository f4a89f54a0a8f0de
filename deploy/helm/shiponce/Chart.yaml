apiVersion: v2
name: shiponce
description: The publish layer for app-hosting platforms, with builds as Jobs and releases as Deployments.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
