apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zpdrl-registry
spec:
  template:
    spec:
      containers:
        - name: zpdrl
          env:
            - {name: ZPDRL_TLS_CERT, value: /etc/zpdrl/tls/tls.crt}
            - {name: ZPDRL_TLS_KEY, value: /etc/zpdrl/tls/tls.key}
          startupProbe: {httpGet: {scheme: HTTPS}}
          readinessProbe: {httpGet: {scheme: HTTPS}}
          livenessProbe: {httpGet: {scheme: HTTPS}}
          volumeMounts:
            - {name: tls, mountPath: /etc/zpdrl/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: zpdrl-tls, defaultMode: 0440}
