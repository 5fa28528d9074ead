# zpdrl's pods make no connections, and only the monitoring namespaces reach them, but for the two rules below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: zpdrl
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: zpdrl}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {zpdrl/monitoring: "true"}
      ports: [{port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: zpdrl-registry
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: registry, app.kubernetes.io/name: zpdrl}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {zpdrl/client: "true"}
      ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: zpdrl-clients
spec:
  podSelector:
    matchLabels: {zpdrl/client: "true", app.kubernetes.io/name: zpdrl}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: registry, app.kubernetes.io/name: zpdrl}
      ports: [{port: 50051}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
