# Trains on CPUs instead.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: cpu.yaml
    target: {kind: Job, labelSelector: app.kubernetes.io/component=learner}
