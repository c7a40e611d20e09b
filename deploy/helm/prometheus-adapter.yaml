# Values for the prometheus-adapter chart, which then serves the metric that Torpor's pools scale on.
rules:
  custom:
    - seriesQuery: 'torpor_worker_load{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: 'max(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)'
