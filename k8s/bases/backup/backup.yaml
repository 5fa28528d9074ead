apiVersion: batch/v1
kind: CronJob
metadata:
  name: zpdrl-backup
spec:
  schedule: 17 3 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
---
apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-backup
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  backoffLimit: 2
  # A pod that never starts would otherwise hold back every later backup, with no Job failing.
  activeDeadlineSeconds: 82800
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: zpdrl
          image: zpdrl-registry
          command: [zpdrl, store, backup, /backups, --keep=3]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: backups, mountPath: /backups}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: zpdrl-backups}
---
# Room for the backups that are kept, and for the one that is being written.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zpdrl-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 800Gi}
