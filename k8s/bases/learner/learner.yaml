apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-learner
  labels: {app.kubernetes.io/component: learner}
spec:
  # Evictions don't count. A pod that gives up on an absent registry does.
  backoffLimit: 10
  template:
    spec:
      containers:
        - name: zpdrl
          command:
            - zpdrl
            - train
            - --resume
            - --log-json
            - --monitor=0.0.0.0:9090
            - --device=$(DEVICE)
            - --set=threads=$(THREADS)
          # The run itself. With a hosted replay, the registry blends every batch.
          args: [ALE/Pong-v5, --teacher=pong-ddqn, --replay=hosted, --steps=1000000, --out=/runs/pong-student]
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: zpdrl-runs}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zpdrl-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
