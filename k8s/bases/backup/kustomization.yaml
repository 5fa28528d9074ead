apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [backup.yaml]
components: [../../components/client, ../../components/pod]
# The components patch Jobs, so the CronJob takes its template from one.
replacements:
  - source: {kind: Job, fieldPath: spec}
    targets:
      - select: {kind: CronJob}
        fieldPaths: [spec.jobTemplate.spec]
        options: {create: true}
