# Makes the learner record a teacher, in a Job and on a volume of its own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
nameSuffix: -teacher
patches:
  - target: {kind: Job}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [ALE/Pong-v5, --record=pong-ddqn, --steps=1000000, --out=/runs/pong-ddqn]
