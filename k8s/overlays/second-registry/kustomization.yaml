# Another registry, with its own token, store and backups. The learners in its namespace use it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../registry]
namespace: zpdrl-second
