# A second LM service, antiphon-lm-stt, with its own autoscaler and disruption budget.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antiphon
nameSuffix: -stt
resources: [../../base/lm]
components: [../../base/every-pod]
images:
  - {name: antiphon, newTag: 0.2.0-cpu}
labels:
  - pairs: {app.kubernetes.io/component: lm-stt}  # or antiphon-lm would select these pods too
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: ANTIPHON_MODEL, value: demo-stt}
