# A student on CPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/learner]
components: [../../components/cpu, ../../components/site]
