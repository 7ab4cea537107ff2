# Values for the prometheus-adapter chart. They give the autoscalers their metric.
rules:
  custom:
    - seriesQuery: antiphon_slot_occupancy{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: antiphon_slot_occupancy, as: antiphon_slot_occupancy}
      metricsQuery: avg by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
