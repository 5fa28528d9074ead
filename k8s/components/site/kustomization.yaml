# Your cluster's values. Every overlay takes them from here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: zpdrl
images:
  - name: zpdrl-registry
    newName: example.org/zpdrl-registry
    newTag: 0.1.0
  - name: zpdrl-learner
    newName: example.org/zpdrl-learner
    newTag: 0.1.0
