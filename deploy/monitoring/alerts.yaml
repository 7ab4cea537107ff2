groups:
  - name: antiphon
    rules:
      # A pod that is gone exports nothing. The first part remembers a service for an hour, so that
      # the alert keeps its labels, and its timer, while pods crash and return. absent() is for longer.
      - alert: AntiphonNoReadyReplica
        expr: |
          (
            group by (namespace, service_name) (last_over_time(antiphon_ready[1h]))
            unless on (namespace, service_name) antiphon_ready == 1
          )
          or on (service_name) absent(antiphon_ready{service_name="codec"})
          or on (service_name) absent(antiphon_ready{service_name="lm"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.service_name }} replica takes calls."
      - alert: AntiphonCallsRefused
        expr: sum by (namespace) (rate(antiphon_refusals_total{reason="busy"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas are often full. Add some, or raise the autoscaler's limit."
      - alert: AntiphonFramesLate
        expr: sum by (namespace, pod) (rate(antiphon_late_frames_total[5m])) / sum by (namespace, pod) (rate(antiphon_frames_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of frames are late on {{ $labels.pod }}. Is its node crowded, or is `--slots` set too high?"
      - alert: AntiphonFallingBehind
        expr: antiphon_lag_seconds > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Calls on {{ $labels.pod }} are over a second behind real time."
      - alert: AntiphonStepsFailing
        expr: sum by (namespace, pod) (increase(antiphon_streams_total{status="INTERNAL"}[10m])) > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "Model steps fail on {{ $labels.pod }}. See its log."
      - alert: AntiphonDeviceBroken
        expr: sum by (namespace, pod) (increase(antiphon_refusals_total{reason="broken"}[10m])) > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "The device of {{ $labels.pod }} has failed. If it fails again, check the node's GPU."
      # A broken replica often exits before the next scrape, and takes its counters with it.
      - alert: AntiphonReplicaRestarted
        expr: |
          max by (namespace, pod) (changes(process_start_time_seconds[15m])) > 0
          and on (namespace, pod) last_over_time(antiphon_ready[15m])
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has restarted. See `kubectl logs --previous`."
      - alert: AntiphonCallsKeepMoving
        expr: sum by (namespace) (rate(antiphon_resumes_total[10m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep moving between replicas. Are pods crashing?"
      - alert: AntiphonNearlyFull
        expr: avg by (namespace, service_name) (antiphon_load) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service_name }} replicas have no room for a drain."
      - alert: AntiphonCertificateExpiring
        expr: min by (namespace, certificate) (antiphon_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A server's {{ $labels.certificate }} certificate expires within a week. Replace its file."
