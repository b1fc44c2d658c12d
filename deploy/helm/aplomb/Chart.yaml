apiVersion: v2
name: aplomb
description: Keeps infrastructure true to the Terraform files in Git
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [gitops, terraform, opentofu, drift]
