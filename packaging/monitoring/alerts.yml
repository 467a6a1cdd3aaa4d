# SPDX-License-Identifier: MIT
# Prometheus alert rules for the metrics of `locktune stat`. docs/export.md explains them.
groups:
  - name: locktune
    rules:
      - alert: LocktuneLockContended
        expr: rate(locktune_lock_wait_seconds_total{lock!="(other)"}[5m]) > 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.lock }} keeps {{ $value | printf "%.1f" }} tasks waiting on {{ $labels.instance }}.'
          description: Run locktune top there to see who holds it, and what to do.

      - alert: LocktuneLockFellBack
        expr: locktune_lock_policy{policy="stock"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.lock }} has fallen back to the stock lock on {{ $labels.instance }}.'
          description: locktune status gives the reason.

      - alert: LocktuneCpuThrottled
        expr: avg_over_time(locktune_cpu_throttled_ratio[5m]) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'A busy cgroup on {{ $labels.instance }} uses up its CPU quota.'
          description: A holder that is throttled keeps every waiter waiting. Raise the quota, or use fewer threads.

      - alert: LocktuneBypassMisses
        expr: >-
          rate(locktune_bypass_misses_total[5m]) > 1000
          and rate(locktune_bypass_misses_total[5m]) > 9 * rate(locktune_bypass_hits_total[5m])
        for: 30m
        labels:
          severity: info
        annotations:
          summary: 'Under a tenth of the bypassed calls hit on {{ $labels.instance }}.'
          description: locktune status says what ends the chains. The bypass may cost more than it saves.

      - alert: LocktuneCannotSee
        expr: >-
          locktune_source_available{source="kernel_locks"} == 0
          or rate(locktune_lost_lock_events_total[5m]) > 100
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'locktune misses lock waits on {{ $labels.instance }}.'
          description: Quiet locks there are no all-clear. locktune doctor gives the fixes.

      - alert: LocktuneStopped
        expr: rate(locktune_watched_seconds_total[5m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'locktune stat takes no more samples on {{ $labels.instance }}.'
          description: Its text file is still being scraped, so the other alerts see old figures.
