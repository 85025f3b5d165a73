# Prometheus rules for `profiler watch`. Whatever is counted in windows is divided by the time that
# those cover.
groups:
  - name: profiler
    rules:
      - alert: ProfilerSoftirqImbalance
        expr: |
          max without (cpu) (rate(profiler_softirq_seconds_total[5m]))
            / rate(profiler_covered_seconds_total[5m]) > 0.3
          and
          max without (cpu) (rate(profiler_softirq_seconds_total[5m]))
            > 4 * (sum without (cpu) (rate(profiler_softirq_seconds_total[5m]))
                   - max without (cpu) (rate(profiler_softirq_seconds_total[5m])))
                / (profiler_machine_cpus - 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Softirqs take {{ $value | humanizePercentage }} of one CPU on {{ $labels.instance }}, and little of the others
          description: "`profiler report --since 10m --show findings,softirqs` says which, and how to spread them."

      - alert: ProfilerSystemTimeHigh
        expr: |
          sum without (mode) (rate(profiler_machine_cpu_seconds_total{mode=~"system|irq|softirq"}[5m]))
            / profiler_machine_cpus > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The kernel takes {{ $value | humanizePercentage }} of the CPUs on {{ $labels.instance }}
          description: "`profiler report --since 15m --show findings,flame` says where."

      # The least of each stretch, since a busy neighbour only ever adds to a price. The earlier
      # stretch reaches back across a reboot.
      - alert: ProfilerEntryPriceJumped
        expr: |
          min_over_time(profiler_entry_price_seconds[30m])
            / quantile_over_time(0.25, profiler_entry_price_seconds[1d] offset 30m) > 1.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Entering the kernel costs {{ $value | humanize }} times what it did on {{ $labels.instance }}
          description: "`profiler diff 1d..23h 30m..now` lists the mitigations and settings that changed."

      - alert: ProfilerSlowSync
        expr: max without (id) (avg_over_time(profiler_finding_active{id=~"slow-sync|pg-wal-sync"}[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commits wait long for the disk on {{ $labels.instance }}
          description: "`profiler report --since 10m --show findings` gives the latencies and the settings."

      - alert: ProfilerCompactionStalls
        expr: |
          (sum without (name, role, stall) (rate(profiler_stall_duration_seconds_sum{stall="compaction"}[5m]))
            + sum without (name, role, kind, operation) (rate(profiler_unfinished_seconds_total{kind="stall", operation="compaction"}[5m])))
            / rate(profiler_covered_seconds_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Threads spend {{ $value | humanizePercentage }} of a CPU compacting memory on {{ $labels.instance }}
          description: "`profiler report --since 10m --show findings,faults` shows the stalls and the settings of huge pages."

      # Without this one, the silence of the others would look like health.
      - alert: ProfilerNotRecording
        expr: |
          up{job="profiler"} == 0
          or rate(profiler_covered_seconds_total[30m]) == 0
          or profiler_history_waiting_recordings > 3
          or profiler_target_up == 0
          or min without (collector) (profiler_collector_up{collector=~"time|faults|softirqs|stacks"}) == 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The profiler on {{ $labels.instance }} is down, or lacks windows, a collector, its target or room for its history
          description: Its log and `/healthz` give the cause.
