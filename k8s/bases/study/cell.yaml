apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  completionMode: Indexed
  parallelism: 8
  backoffLimitPerIndex: 4
  template:
    spec:
      containers:
        - name: zpdrl
          command:
            - sh
            - -c
            - >-
              exec zpdrl study /etc/zpdrl/study/study.toml --out=/results/study
              --cell=$(( $FIRST_CELL + JOB_COMPLETION_INDEX ))
              --monitor=0.0.0.0:9090 --set=device=$DEVICE --set=threads=$THREADS "$@"
            - sh
          envFrom:
            - configMapRef: {name: zpdrl-client}
            - configMapRef: {name: zpdrl-study-cells}
          volumeMounts:
            - {name: study, mountPath: /etc/zpdrl/study, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - name: study
          configMap: {name: zpdrl-study}
        - name: results
          persistentVolumeClaim: {claimName: zpdrl-results}
