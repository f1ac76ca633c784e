apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bittrue
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bittrue
