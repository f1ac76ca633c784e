apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: bittrue
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: tflite
      autoSelect: true
    - name: onnx
  # An InferenceService must say `protocolVersion: v2`, or KServe does not pick this runtime.
  protocolVersions: [v2]
  volumes:
    # Compiled code, so that a container that restarts is ready sooner.
    - name: bittrue-cache
      emptyDir: {}
  containers:
    - name: kserve-container
      # Point this at the image that you built and pushed.
      image: bittrue:0.1.0
      # KServe downloads the model to /mnt/models, and fills in the InferenceService's name.
      args:
        - serve
        - /mnt/models
        - --port=8080
        - --model-name={{.Name}}
        - --drain-delay=10
        - --strict-readiness
      volumeMounts:
        - name: bittrue-cache
          mountPath: /var/cache/bittrue
      ports:
        - containerPort: 8080
          protocol: TCP
      livenessProbe:
        httpGet:
          path: /v2/health/live
          port: 8080
        initialDelaySeconds: 10
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
      resources:
        requests:
          cpu: "1"
          memory: 1Gi
        limits:
          cpu: "2"
          memory: 2Gi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]
