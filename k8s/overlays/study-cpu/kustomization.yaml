# A study on CPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/study]
components: [../../components/cpu, ../../components/site]
