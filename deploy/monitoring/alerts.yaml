groups:
  - name: antiphon
    rules:
      - alert: AntiphonNoReadyReplica
        expr: max by (namespace, service_name) (antiphon_ready) == 0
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
          summary: "Over 1% of frames are late on {{ $labels.pod }}. Lower its slots."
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
      - alert: AntiphonCallsKeepMoving
        expr: sum by (namespace) (rate(antiphon_resumes_total[10m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep moving between replicas. Are pods crashing?"
      - alert: AntiphonNearlyFull
        expr: avg by (namespace, service_name) (antiphon_slot_occupancy) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service_name }} replicas have no room for a drain."
