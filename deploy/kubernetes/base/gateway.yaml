apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon-gateway
spec:
  minReadySeconds: 10  # for a new pod to get traffic before an old one drains
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9093"}
    spec:
      containers:
        - name: gateway
          image: antiphon-gateway
          command: [antiphon]
          args: [gateway]
          ports:
            - {name: http, containerPort: 8998}
            - {name: probes, containerPort: 9093}
          env:
            - {name: ANTIPHON_METRICS_PORT, value: "9093"}
            - {name: ANTIPHON_KEYS, value: /mnt/keys/keys.json}
            - name: ANTIPHON_SERVICE_TOKEN
              valueFrom:
                secretKeyRef: {name: antiphon-token, key: token}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: keys, mountPath: /mnt/keys, readOnly: true}
          lifecycle:
            preStop:  # until the Service has stopped sending new connections here
              exec: {command: [sleep, "5"]}
      volumes:
        - name: keys
          secret: {secretName: antiphon-keys}
---
apiVersion: v1
kind: Service
metadata:
  name: antiphon-gateway
spec:
  selector: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8998}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: antiphon-gateway
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: antiphon-gateway}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}  # one drain at a time
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: antiphon-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon, app.kubernetes.io/component: gateway}
