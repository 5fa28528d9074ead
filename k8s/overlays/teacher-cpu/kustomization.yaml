# Records the student's teacher on CPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/learner]
components: [../../components/teacher, ../../components/cpu, ../../components/site]
