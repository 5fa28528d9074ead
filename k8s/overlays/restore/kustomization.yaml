# Fills a new volume for the registry from a backup, while the registry is scaled to 0.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [restore.yaml]
components: [../../components/pod, ../../components/site]
