# Not headless: the address outlives the pod, so a client that reconnects never waits for DNS.
apiVersion: v1
kind: Service
metadata:
  name: zpdrl-registry
spec:
  selector: {app.kubernetes.io/component: registry, app.kubernetes.io/name: zpdrl}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
