apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-restore
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: zpdrl
          image: zpdrl-registry
          command: [zpdrl, store, restore, "/backups/$(BACKUP)", --registry=/data/store]
          env:
            # A file's name, or empty for the latest backup.
            - {name: BACKUP, value: ""}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: backups, mountPath: /backups, readOnly: true}
            - {name: store, mountPath: /data}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: zpdrl-backups}
        - name: store
          persistentVolumeClaim: {claimName: store-zpdrl-registry-0}
---
# The StatefulSet takes over the claim that has this name.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: store-zpdrl-registry-0
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
