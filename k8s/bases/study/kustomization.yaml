apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stages.yaml, report.yaml]
components: [../../components/training, ../../components/client, ../../components/pod]
configMapGenerator:
  - name: zpdrl-study
    files: [study.toml]
  # How many of the study's cells are of each kind.
  - name: zpdrl-study-cells
    literals: [TEACHERS=1, STUDENTS=2, CONTROLS=1]
patches:
  - path: cell.yaml
    target: {kind: Job, labelSelector: app.kubernetes.io/component=learner}
replacements:
  - source: {name: zpdrl-study-cells, fieldPath: data.TEACHERS}
    targets: [{select: {name: zpdrl-study-teachers}, fieldPaths: [spec.completions]}]
  - source: {name: zpdrl-study-cells, fieldPath: data.STUDENTS}
    targets: [{select: {name: zpdrl-study-students}, fieldPaths: [spec.completions]}]
  - source: {name: zpdrl-study-cells, fieldPath: data.CONTROLS}
    targets: [{select: {name: zpdrl-study-controls}, fieldPaths: [spec.completions]}]
