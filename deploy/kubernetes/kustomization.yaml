apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
labels:
  - pairs:
      app.kubernetes.io/name: bittrue
    includeSelectors: true
images:
  # Point this at the image that you built and pushed.
  - name: bittrue
    newTag: 0.1.0
