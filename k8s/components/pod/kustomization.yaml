# What every pod has: the restricted Pod Security level, a scratch folder and the token.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {app.kubernetes.io/name: zpdrl}
    includeTemplates: true
patches:
  - path: pod.yaml
    target: {kind: Job|StatefulSet}
