# A study, with a GPU for each cell that is running.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/study]
components: [../../components/site]
