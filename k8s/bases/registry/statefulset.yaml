apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zpdrl-registry
spec:
  # One process owns a store. A second replica would be another registry behind the same name.
  replicas: 1
  serviceName: zpdrl-registry
  selector:
    matchLabels: {app.kubernetes.io/component: registry, app.kubernetes.io/name: zpdrl}
  template:
    metadata:
      labels: {app.kubernetes.io/component: registry}
    spec:
      containers:
        - name: zpdrl
          image: zpdrl-registry
          command: [zpdrl, serve, --registry=/data/store, "--listen=0.0.0.0:50051", "--monitor=0.0.0.0:9090"]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: monitor, containerPort: 9090}
          # Not gRPC probes, which do not speak TLS.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: store, mountPath: /data}
  volumeClaimTemplates:
    # LMDB needs a block device, not a network file system.
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
