apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-study-report
spec:
  suspend: true
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: zpdrl
          image: zpdrl-learner
          command: [zpdrl, report, /results/study]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: results, mountPath: /results}
      volumes:
        - name: results
          persistentVolumeClaim: {claimName: zpdrl-results}
---
# Every cell writes here, from whichever node it runs on.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zpdrl-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
