# Mutual TLS between all pods, from the secret antiphon-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: antiphon
    behavior: merge
    literals:
      - ANTIPHON_TLS_CERT=/mnt/tls/tls.crt
      - ANTIPHON_TLS_KEY=/mnt/tls/tls.key
      - ANTIPHON_TLS_CA=/mnt/tls/ca.crt
      - ANTIPHON_TLS_CLIENT_CA=/mnt/tls/ca.crt
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tls, mountPath: /mnt/tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: tls
          secret: {secretName: antiphon-tls}
