# The namespace, the registry and its nightly backup.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/registry]
components: [../../components/site]
