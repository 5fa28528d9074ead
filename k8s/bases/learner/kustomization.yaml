apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [learner.yaml]
components: [../../components/training, ../../components/client, ../../components/pod]
