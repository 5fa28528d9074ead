# Records the student's teacher on a GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/learner]
components: [../../components/teacher, ../../components/site]
