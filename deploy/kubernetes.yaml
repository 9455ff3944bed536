# Replicas hold no state. They follow the claim bidscore-models, which `bidscore models sync` writes to.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bidscore
spec:
  selector:
    matchLabels: {app: bidscore}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: bidscore}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # Kubernetes would otherwise set BIDSCORE_PORT to the service's address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bidscore
          image: bidscore:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: BIDSCORE_DRAIN_SECONDS, value: "10"}
            # A Service balances connections and not requests, so a new pod gets traffic only as clients reconnect.
            - {name: BIDSCORE_MAX_CONNECTION_AGE_SECONDS, value: "60"}
          resources:
            # No CPU limit: throttling pauses a process for longer than a bid's budget.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: bidscore-models, readOnly: true}
        - name: scratch
          emptyDir: {sizeLimit: 16Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: bidscore
spec:
  selector: {app: bidscore}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: bidscore
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: bidscore}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
