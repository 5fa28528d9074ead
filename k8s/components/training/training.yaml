apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  # The next pod starts once the last has saved its checkpoint and ended.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {app.kubernetes.io/component: learner}
    spec:
      restartPolicy: Never
      # Well above ZPDRL_PATIENCE, so that a learner that is evicted along with the registry still saves a checkpoint.
      terminationGracePeriodSeconds: 300
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: zpdrl
          image: zpdrl-learner
          env:
            - {name: DEVICE, value: cuda}
            # A container sees all of its node's cores, and would start too many threads.
            - name: THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - name: ZPDRL_MONITOR_TOKEN
              valueFrom:
                secretKeyRef: {name: zpdrl-token, key: monitor}
          ports:
            - {name: monitor, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
