# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a partition pages, and a handover that two scrapes straddle does not
    interval: 1m
    input_series:
      - {series: 'drover_address_held{job="drover",instance="n1",address="api"}', values: 1 1 0 0 0 1 1 1}
      - {series: 'drover_address_held{job="drover",instance="n2",address="api"}', values: 0 1 1 1 1 1 1 1}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1m}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 7m
        exp_samples: [{labels: '{alertname="DroverAddressHasTwoHolders"}', value: 1}]

  - name: a backend is down only if no node reaches it, nobody drained it, and it has no other role
    interval: 1m
    input_series:
      - {series: 'drover_backend_up{job="drover",instance="n1",balancer="b",backend="half"}', values: 0x10}
      - {series: 'drover_backend_up{job="drover",instance="n2",balancer="b",backend="half"}', values: 1x10}
      - {series: 'drover_backend_up{job="drover",instance="n1",balancer="b",backend="planned"}', values: 0x10}
      - {series: 'drover_backend_drained{job="drover",instance="n1",balancer="b",backend="planned"}', values: 1x10}
      - {series: 'drover_backend_up{job="drover",instance="n1",balancer="b",backend="standby"}', values: 0x10}
      - {series: 'drover_backend_other_role{job="drover",instance="n1",balancer="b",backend="standby"}', values: 1x10}
      - {series: 'drover_backend_up{job="drover",instance="n1",balancer="b",backend="dead"}', values: 0x10}
      - {series: 'drover_backend_drained{job="drover",instance="n1",balancer="b",backend="dead"}', values: 0x10}
    promql_expr_test:
      - expr: 'count by (alertname, backend) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DroverBackendDown",backend="dead"}', value: 1}]

  - name: a cluster of one node is not told that it has no spare
    interval: 1m
    input_series:
      - {series: 'drover_address_standbys{job="drover-one",instance="n1",address="api"}', values: 0x15}
      - {series: 'drover_store_survives{job="drover-one",instance="n1"}', values: 0x15}
      - {series: 'drover_store_voters{job="drover-one",instance="n1"}', values: 1x15}
      - {series: 'drover_store_quorum{job="drover-one",instance="n1"}', values: 1x15}
      - {series: 'drover_address_standbys{job="drover",instance="n1",address="api"}', values: 0x15}
      - {series: 'drover_store_survives{job="drover",instance="n1"}', values: 0x15}
      - {series: 'drover_store_voters{job="drover",instance="n1"}', values: 3x15}
      - {series: 'drover_store_quorum{job="drover",instance="n1"}', values: 1x15}
      - {series: 'drover_peer_up{job="drover",instance="n1",peer="n2"}', values: 0x15}
    promql_expr_test:
      - expr: 'count by (alertname, job) (ALERTS{alertstate="firing"})'
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DroverAddressHasNoStandby",job="drover"}', value: 1}
          - {labels: '{alertname="DroverStoreAtRisk",job="drover"}', value: 1}
          - {labels: '{alertname="DroverNodeDown",job="drover"}', value: 1}
