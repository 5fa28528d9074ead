apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, statefulset.yaml, service.yaml, network.yaml, ../backup]
components: [../../components/pod]
configMapGenerator:
  # Every client in the namespace reads this, by a fixed name.
  - name: zpdrl-client
    options: {disableNameSuffixHash: true}
    literals:
      - ZPDRL_REGISTRY=zpdrl-registry:50051
      - ZPDRL_PATIENCE=120
