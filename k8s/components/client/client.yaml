apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {zpdrl/client: "true"}
    spec:
      containers:
        - name: zpdrl
          envFrom:
            - configMapRef: {name: zpdrl-client}
          volumeMounts:
            - {name: authority, mountPath: /etc/zpdrl/authority, readOnly: true}
      volumes:
        - name: authority
          secret:
            secretName: zpdrl-tls
            optional: true
            items: [{key: ca.crt, path: ca.crt}]
