# A suspended Job has no pods, so it holds no GPU. k8s/run-study releases each when the one before it has ended.
# FIRST_CELL is arithmetic for the shell, and `completions` is filled in from the same counts.
apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-study-teachers
  labels: {app.kubernetes.io/component: learner}
spec:
  suspend: false
  completions: 0
  template:
    spec:
      containers:
        - name: zpdrl
          env: [{name: FIRST_CELL, value: "0"}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-study-students
  labels: {app.kubernetes.io/component: learner}
spec:
  suspend: true
  completions: 0
  template:
    spec:
      containers:
        - name: zpdrl
          env: [{name: FIRST_CELL, value: TEACHERS}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: zpdrl-study-controls
  labels: {app.kubernetes.io/component: learner}
spec:
  suspend: true
  completions: 0
  template:
    spec:
      containers:
        - name: zpdrl
          env: [{name: FIRST_CELL, value: TEACHERS + STUDENTS}]
