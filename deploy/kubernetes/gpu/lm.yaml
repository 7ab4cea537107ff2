apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon-lm
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          # A whole card of 80 GB or more, by whichever of these labels the cluster has. Sizes are MiB.
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:  # NVIDIA's GPU Feature Discovery, which its GPU Operator runs
                  - {key: nvidia.com/gpu.memory, operator: Gt, values: ["75000"]}
                  - {key: nvidia.com/gpu.sharing-strategy, operator: NotIn, values: [mps, time-slicing]}
              - matchExpressions:
                  - {key: karpenter.k8s.aws/instance-gpu-memory, operator: Gt, values: ["75000"]}
              - matchExpressions:
                  - key: cloud.google.com/gke-accelerator
                    operator: In
                    values: [nvidia-a100-80gb, nvidia-h100-80gb, nvidia-h100-mega-80gb, nvidia-h200-141gb, nvidia-b200]
      containers:
        - name: lm
          resources:
            requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 20Gi}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
