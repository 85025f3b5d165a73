# Prometheus alert rules for `profiler watch`. The daemon traces only during short windows, so a
# rule divides anything that is counted in windows by the time that the windows cover
# (profiler_covered_seconds_total). Threads are sampled all the time, so the first rules need no such
# division. Every rule also works with `--metrics lean`.
groups:
  - name: profiler
    rules:
      # The metric is itself a duration, so this rule fires at the first scrape that shows the block.
      - alert: ProfilerLockPileUp
        expr: profiler_longest_block_seconds > 15 and profiler_blocked_threads > 2.5
        labels: {severity: warning}
        annotations:
          summary: A blocker has held up several threads for {{ $value | humanizeDuration }} on {{ $labels.instance }} {{ $labels.cluster }}
          description: "The profiler's log names the blocker. `profiler report --since 5m --show waits` shows the whole queue, and how to end it."

      - alert: ProfilerActiveThreadsJumped
        expr: |
          sum without (class) (rate(profiler_active_seconds_total[5m]))
            > ignoring (cluster) group_left () 2 * profiler_machine_cpus
          and
          sum without (class) (rate(profiler_active_seconds_total[5m]))
            > 3 * sum without (class) (increase(profiler_active_seconds_total[1d] offset 15m))
                / ignoring (cluster) group_left () increase(profiler_sampled_seconds_total[1d] offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: On average {{ $value | humanize }} threads are working or waiting on {{ $labels.instance }} {{ $labels.cluster }}, over three times as many as usual
          description: "`profiler report --since 15m` says what they do."

      - alert: ProfilerOldTransaction
        expr: profiler_oldest_transaction_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: A transaction has been open for {{ $value | humanizeDuration }} on {{ $labels.instance }} {{ $labels.cluster }}
          description: "It keeps its locks, and can keep vacuum from removing old rows. `profiler top` lists the sessions."

      - alert: ProfilerClusterDown
        expr: profiler_cluster_up == 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The cluster {{ $labels.cluster }} on {{ $labels.instance }} has stopped
          description: The alert ends when the cluster starts again, or an hour after it stopped.

      - alert: ProfilerSoftirqImbalance
        expr: |
          max without (cpu) (rate(profiler_softirq_seconds_total{cpu!="[other]"}[5m]))
            / rate(profiler_covered_seconds_total[5m]) > 0.3
          and
          max without (cpu) (rate(profiler_softirq_seconds_total{cpu!="[other]"}[5m]))
            > 4 * (sum without (cpu) (rate(profiler_softirq_seconds_total[5m]))
                   - max without (cpu) (rate(profiler_softirq_seconds_total{cpu!="[other]"}[5m])))
                / (profiler_machine_cpus - 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Softirqs take {{ $value | humanizePercentage }} of one CPU on {{ $labels.instance }}, and little of the others
          description: "`profiler report --since 10m --show findings,softirqs` shows which softirqs they are, and how to spread them over the CPUs."

      - alert: ProfilerSystemTimeHigh
        expr: |
          sum without (mode) (rate(profiler_machine_cpu_seconds_total{mode=~"system|irq|softirq"}[5m]))
            / profiler_machine_cpus > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The kernel takes {{ $value | humanizePercentage }} of the CPUs on {{ $labels.instance }}
          description: "`profiler report --since 15m --show findings,flame` shows where in the kernel the time goes."

      # This rule compares the low end of two periods, because other load on the machine can only
      # raise the measured cost of entering the kernel. The earlier period is a day long, so that it
      # reaches back across a reboot.
      - alert: ProfilerEntryPriceJumped
        expr: |
          min_over_time(profiler_entry_price_seconds[30m])
            / quantile_over_time(0.25, profiler_entry_price_seconds[1d] offset 30m) > 1.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Entering the kernel costs {{ $value | humanize }} times as much as before on {{ $labels.instance }}
          description: "`profiler diff 1d..23h 30m..now` lists the mitigations and settings that changed."

      - alert: ProfilerSlowSync
        expr: max without (id) (avg_over_time(profiler_finding_active{id=~"slow-sync|pg-wal-sync"}[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commits are waiting a long time for the disk on {{ $labels.instance }}
          description: "`profiler report --since 10m --show findings` shows the sync latencies and the settings that affect them."

      # This rule counts waits while they last. A healthy server can have many sessions in brief waits for
      # the disk, a standby or their clients, so an event that is not a heavyweight lock counts only if nearly
      # all of its time is in waits that outlast a window.
      - alert: ProfilerSessionsWaiting
        expr: |
          sum without (name) (rate(profiler_wait_seconds_total{role="client backend"}[3m]))
            / ignoring (role, wait) group_left () rate(profiler_covered_seconds_total[3m]) > 3
          and
          sum without (name) (rate(profiler_wait_seconds_total[3m]))
            > ignoring (wait) group_left () 0.5 * sum without (name) (rate(profiler_busy_seconds_total[3m]))
          and
          (sum without (name) (profiler_wait_seconds_total{wait=~"Lock:.*"})
            or sum without (name, kind, operation) (label_replace(
                 rate(profiler_unfinished_seconds_total{kind="wait"}[3m]), "wait", "$1", "operation", "(.*)"))
               > 0.9 * sum without (name) (rate(profiler_wait_seconds_total[3m])))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: On average {{ $value | humanize }} sessions are waiting on {{ $labels.wait }} on {{ $labels.instance }}
          description: "`profiler report --since 5m --show findings` shows the waits and their queries. For a `Lock` event, pg_blocking_pids() names the holder."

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

      # This rule fires when the profiler itself is not working, since the silence of the other
      # alerts would then look like good health.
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
          summary: The profiler on {{ $labels.instance }} is down, has stopped tracing, has lost a collector or its target, or cannot write its history
          description: The profiler's log and its `/healthz` route give the cause.
