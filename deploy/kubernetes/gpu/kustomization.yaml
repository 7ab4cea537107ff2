# Moshi 7B, with a GPU for each codec pod and an 80 GB one for each LM pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antiphon
resources: [../base]
components: [../secure]
images:
  - {name: antiphon, newTag: 0.1.0-cuda}
configMapGenerator:
  - name: antiphon
    behavior: merge
    literals: [ANTIPHON_MODEL=kyutai/moshiko-pytorch-bf16, ANTIPHON_DEVICE=cuda, OMP_NUM_THREADS=4]
patches:
  - target: {kind: Deployment, name: antiphon-(codec|lm)}
    patch: |
      - op: add
        path: /spec/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "4", memory: 12Gi}
          limits: {memory: 12Gi, nvidia.com/gpu: 1}
  # These counts fit in memory. Set them to what `antiphon bench` finds on your GPUs.
  - target: {kind: Deployment, name: antiphon-lm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: ANTIPHON_SLOTS, value: "32"}}
  - target: {kind: Deployment, name: antiphon-codec}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: ANTIPHON_SLOTS, value: "128"}}
