apiVersion: apps/v1
kind: Deployment
metadata:
  name: bittrue
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # A Service named bittrue would otherwise set BITTRUE_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The drain delay, the deadline, and some to spare.
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bittrue
      volumes:
        # Compiled code, so that a container that restarts is ready sooner.
        - name: cache
          emptyDir: {}
      containers:
        - name: bittrue
          image: bittrue
          # Serves the demo. For your models, mount a volume and add its path here.
          args: [serve]
          env:
            # A rollout with a model that does not load then stops, and the old pods serve on.
            - name: BITTRUE_STRICT_READINESS
              value: "true"
            # Endpoints take a moment to drop a pod that is stopping.
            - name: BITTRUE_DRAIN_DELAY
              value: "10"
            - name: BITTRUE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: bittrue
                  key: api-key
                  optional: true
          volumeMounts:
            - name: cache
              mountPath: /var/cache/bittrue
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet:
              path: /v2/health/live
              port: http
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /v2/health/live
              port: http
            timeoutSeconds: 3
          readinessProbe:
            httpGet:
              path: /v2/health/ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # --threads follows the CPU limit, and --max-memory the memory limit.
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              cpu: "2"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
