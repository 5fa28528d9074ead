# What a Job that trains has: a GPU, probes, and a new pod after each eviction.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: training.yaml
    target: {kind: Job, labelSelector: app.kubernetes.io/component=learner}
