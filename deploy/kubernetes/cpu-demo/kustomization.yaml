# The built-in demo model, on any cluster: no GPU and no download.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antiphon
resources: [../base]
images:
  - {name: antiphon, newTag: 0.2.0-cpu}
  - {name: antiphon-gateway, newName: antiphon, newTag: 0.2.0-gateway}
configMapGenerator:
  - name: antiphon
    behavior: merge
    literals: [ANTIPHON_MODEL=demo, OMP_NUM_THREADS=1]
