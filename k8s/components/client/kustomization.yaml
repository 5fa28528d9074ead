# Lets a Job reach its namespace's registry, with TLS if that registry has it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: client.yaml
    target: {kind: Job}
