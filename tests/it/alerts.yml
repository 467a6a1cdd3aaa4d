# SPDX-License-Identifier: MIT
# Input for `promtool test rules`: each alert fires for the troubled machine, and none for the other.
rule_files: [../../packaging/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'locktune_lock_wait_seconds_total{instance="troubled",lock="a"}', values: 0+300x60 }
      - { series: 'locktune_lock_wait_seconds_total{instance="well",lock="a"}', values: 0+30x60 }
      - { series: 'locktune_lock_wait_seconds_total{instance="well",lock="(other)"}', values: 0+300x60 }
      - { series: 'locktune_lock_policy{instance="troubled",policy="stock"}', values: 1+0x60 }
      - { series: 'locktune_lock_policy{instance="well",policy="ron"}', values: 1+0x60 }
      - { series: 'locktune_cpu_throttled_ratio{instance="troubled"}', values: 0.5+0x60 }
      - { series: 'locktune_cpu_throttled_ratio{instance="well"}', values: 0.1+0x60 }
      - { series: 'locktune_bypass_misses_total{instance="troubled"}', values: 0+600000x60 }
      - { series: 'locktune_bypass_hits_total{instance="troubled"}', values: 0+6000x60 }
      - { series: 'locktune_bypass_misses_total{instance="well"}', values: 0+600000x60 }
      - { series: 'locktune_bypass_hits_total{instance="well"}', values: 0+600000x60 }
      - { series: 'locktune_source_available{instance="troubled",source="kernel_locks"}', values: 0+0x60 }
      - { series: 'locktune_source_available{instance="well",source="kernel_locks"}', values: 1+0x60 }
      - { series: 'locktune_source_available{instance="well",source="abis"}', values: 0+0x60 }
      - { series: 'locktune_watched_seconds_total{instance="troubled"}', values: 60+0x60 }
      - { series: 'locktune_watched_seconds_total{instance="well"}', values: 0+60x60 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: '{instance="troubled"}', value: 6 }]
