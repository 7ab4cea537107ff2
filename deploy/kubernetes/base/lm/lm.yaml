apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon-lm
spec:
  minReadySeconds: 10  # for DNS to list a new pod before an old one drains
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: lm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: lm}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9092"}
    spec:
      containers:
        - name: lm
          image: antiphon
          command: [antiphon]
          args: [serve, lm]
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: probes, containerPort: 9092}
          env:
            - {name: ANTIPHON_METRICS_PORT, value: "9092"}
            - name: ANTIPHON_TOKEN
              valueFrom:
                secretKeyRef: {name: antiphon-token, key: token}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: antiphon-hub, key: token, optional: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: models, mountPath: /mnt/models}
      volumes:
        - {name: models, emptyDir: {}}  # the hub's cache; see ../../shared-cache
---
apiVersion: v1
kind: Service
metadata:
  name: antiphon-lm
spec:
  clusterIP: None  # clients see every ready pod, and choose among them
  selector: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: lm}
  ports:
    - {name: grpc, port: 50052}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: antiphon-lm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: antiphon-lm}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: antiphon_load}  # see monitoring/adapter-rules.yaml
        target: {type: AverageValue, averageValue: 600m}  # the rest is room while a new pod loads
  behavior:
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}  # one drain at a time
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: antiphon-lm
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: lm}
