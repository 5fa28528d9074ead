apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template:
    spec:
      tolerations: null
      containers:
        - name: zpdrl
          env:
            - {name: DEVICE, value: cpu}
          resources:
            requests: {cpu: "2"}
            limits: {nvidia.com/gpu: null}
