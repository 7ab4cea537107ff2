apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon-codec
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          # A small card if there is one, which leaves the large ones to the LM. See lm.yaml.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: nvidia.com/gpu.memory, operator: Lt, values: ["75000"]}]
            - weight: 100
              preference:
                matchExpressions: [{key: karpenter.k8s.aws/instance-gpu-memory, operator: Lt, values: ["75000"]}]
            - weight: 100
              preference:
                matchExpressions:
                  - {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-tesla-t4, nvidia-l4, nvidia-tesla-a100]}
      containers:
        - name: codec
          resources:
            requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 2Gi}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
