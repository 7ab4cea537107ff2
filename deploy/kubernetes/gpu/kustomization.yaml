# Moshi 7B, with a GPU for each codec pod and an 80 GB one for each LM pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antiphon
resources: [../base]
components: [../secure]
images:
  - {name: antiphon, newTag: 0.2.0-cuda}
  - {name: antiphon-gateway, newName: antiphon, newTag: 0.2.0-gateway}
configMapGenerator:
  - name: antiphon
    behavior: merge
    literals: [ANTIPHON_MODEL=kyutai/moshiko-pytorch-bf16, ANTIPHON_DEVICE=cuda, OMP_NUM_THREADS=4]
patches:
  - path: codec.yaml
  - path: lm.yaml
  - target: {kind: Deployment, name: antiphon-(codec|lm)}
    patch: |
      # An old pod leaves first. With no spare GPU, a new pod beside it would wait for ever.
      - {op: replace, path: /spec/strategy/rollingUpdate, value: {maxSurge: 0, maxUnavailable: 1}}
      - op: add
        path: /spec/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
