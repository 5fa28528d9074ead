# The registry with TLS, from the Secret zpdrl-tls. Its namespace's clients follow without a change.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../bases/registry]
components: [../../components/site]
configMapGenerator:
  - name: zpdrl-client
    behavior: merge
    literals: [ZPDRL_TLS_CA=/etc/zpdrl/authority/ca.crt]
patches:
  - path: tls.yaml
