# Values for the prometheus-adapter chart. They give the autoscalers their metric.
# The address is that of the prometheus chart, installed as `prometheus` in the namespace `monitoring`.
prometheus:
  url: http://prometheus-server.monitoring.svc
  port: 80
rules:
  custom:
    - seriesQuery: antiphon_load{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: antiphon_load, as: antiphon_load}
      # Two scrapes at that chart's default interval, so that the window is never empty.
      metricsQuery: avg by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
