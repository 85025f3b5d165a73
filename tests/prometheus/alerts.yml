# Test cases for deploy/alerts.yml, run by `promtool test rules`. Each instance has one problem and
# must fire one alert, except `calm` and `many_cpus`, which come close to the thresholds and must fire
# none. In these series, the profiler's windows cover 3 s of each minute.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'profiler_machine_cpus{instance="calm"}', values: 2x200}
      - {series: 'profiler_covered_seconds_total{instance="calm"}', values: 0+3x200}
      - {series: 'profiler_softirq_seconds_total{instance="calm", cpu="0"}', values: 0+2x200}
      - {series: 'profiler_softirq_seconds_total{instance="calm", cpu="1"}', values: 0+1x200}
      - {series: 'profiler_machine_cpu_seconds_total{instance="calm", mode="system"}', values: 0+30x200}
      - {series: 'profiler_machine_cpu_seconds_total{instance="calm", mode="user"}', values: 0+90x200}
      - {series: 'profiler_entry_price_seconds{instance="calm"}', values: 1e-7x120 9e-7x20 1.4e-7x60}
      - {series: 'profiler_finding_active{instance="calm", id="slow-sync"}', values: 0x177 1 0x20}
      - {series: 'profiler_stall_duration_seconds_sum{instance="calm", stall="compaction"}', values: 0+0.1x200}
      - {series: 'profiler_unfinished_seconds_total{instance="calm", kind="stall", operation="compaction"}', values: 0x200}
      - {series: 'profiler_wait_seconds_total{instance="calm", name="postgres", role="client backend", wait="LWLock:WALWrite"}', values: 0+60x200}
      - {series: 'profiler_wait_seconds_total{instance="calm", name="postgres", role="client backend", wait="Lock:tuple"}', values: 0+15x200}
      - {series: 'profiler_busy_seconds_total{instance="calm", name="postgres", role="client backend"}', values: 0+90x200}
      - {series: 'profiler_unfinished_seconds_total{instance="calm", name="postgres", role="client backend", kind="wait", operation="LWLock:WALWrite"}', values: 0+6x200}
      - {series: 'profiler_longest_block_seconds{instance="calm", cluster="a"}', values: 0+60x200}
      - {series: 'profiler_blocked_threads{instance="calm", cluster="a"}', values: 1x200}
      - {series: 'profiler_longest_block_seconds{instance="calm", cluster="b"}', values: 5x200}
      - {series: 'profiler_blocked_threads{instance="calm", cluster="b"}', values: 50x200}
      - {series: 'profiler_oldest_transaction_seconds{instance="calm", cluster="a"}', values: 3000x200}
      - {series: 'profiler_cluster_up{instance="calm", cluster="a"}', values: 1x177 0x20}
      - {series: 'profiler_sampled_seconds_total{instance="calm"}', values: 0+60x200}
      - {series: 'profiler_active_seconds_total{instance="calm", cluster="a", class="cpu"}', values: 0+600x165 100200+1200x35}
      - {series: 'profiler_active_seconds_total{instance="calm", cluster="b", class="cpu"}', values: 0+6x165 1170+180x35}
      - {series: 'profiler_softirq_seconds_total{instance="many_cpus", cpu="0"}', values: 0+0.2x200}
      - {series: 'profiler_softirq_seconds_total{instance="many_cpus", cpu="[other]"}', values: 0+12x200}
      - {series: 'profiler_covered_seconds_total{instance="many_cpus"}', values: 0+3x200}
      - {series: 'profiler_machine_cpus{instance="many_cpus"}', values: 64x200}
      - {series: 'profiler_longest_block_seconds{instance="piled_up", cluster="a"}', values: 0x179 20}
      - {series: 'profiler_blocked_threads{instance="piled_up", cluster="a"}', values: 0x179 3}
      - {series: 'profiler_machine_cpus{instance="crowded"}', values: 2x200}
      - {series: 'profiler_sampled_seconds_total{instance="crowded"}', values: 0+60x200}
      - {series: 'profiler_active_seconds_total{instance="crowded", cluster="a", class="io"}', values: 0+60x165 10500+600x35}
      - {series: 'profiler_oldest_transaction_seconds{instance="forgotten", cluster="a"}', values: 0+60x200}
      - {series: 'profiler_cluster_up{instance="stopped", cluster="a"}', values: 1x170 0x30}
      - {series: 'profiler_covered_seconds_total{instance="standby"}', values: 0+3x200}
      - {series: 'profiler_wait_seconds_total{instance="standby", name="postgres", role="client backend", wait="IPC:SyncRep"}', values: 0+60x200}
      - {series: 'profiler_unfinished_seconds_total{instance="standby", name="postgres", role="client backend", kind="wait", operation="IPC:SyncRep"}', values: 0+60x200}
      - {series: 'profiler_busy_seconds_total{instance="standby", name="postgres", role="client backend"}', values: 0+60x200}
      - {series: 'profiler_covered_seconds_total{instance="locked"}', values: 0+3x200}
      - {series: 'profiler_wait_seconds_total{instance="locked", name="postgres", role="client backend", wait="Lock:relation"}', values: _x177 60+60x20}
      - {series: 'profiler_busy_seconds_total{instance="locked", name="postgres", role="client backend"}', values: 0+3x176 588+60x20}
      - {series: 'profiler_machine_cpus{instance="network"}', values: 2x200}
      - {series: 'profiler_covered_seconds_total{instance="network"}', values: 0+3x200}
      - {series: 'profiler_softirq_seconds_total{instance="network", cpu="0"}', values: 0+2x200}
      - {series: 'profiler_softirq_seconds_total{instance="network", cpu="1"}', values: 0+0.1x200}
      - {series: 'profiler_machine_cpus{instance="kernel"}', values: 2x200}
      - {series: 'profiler_machine_cpu_seconds_total{instance="kernel", mode="system"}', values: 0+50x200}
      - {series: 'profiler_entry_price_seconds{instance="updated"}', values: 1e-7x100 _x5 4e-7x100}
      - {series: 'profiler_finding_active{instance="disk", id="pg-wal-sync"}', values: 1x200}
      - {series: 'profiler_covered_seconds_total{instance="memory"}', values: 0+3x200}
      - {series: 'profiler_stall_duration_seconds_sum{instance="memory", stall="compaction"}', values: 0+0.1x200}
      - {series: 'profiler_unfinished_seconds_total{instance="memory", kind="stall", operation="compaction"}', values: 0+0.1x200}
      - {series: 'profiler_covered_seconds_total{instance="stuck"}', values: 5x200}
      - {series: 'up{instance="dead", job="profiler"}', values: 1x100 0x100}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="ProfilerLockPileUp", instance="piled_up"}', value: 1}
          - {labels: '{alertname="ProfilerActiveThreadsJumped", instance="crowded"}', value: 1}
          - {labels: '{alertname="ProfilerOldTransaction", instance="forgotten"}', value: 1}
          - {labels: '{alertname="ProfilerClusterDown", instance="stopped"}', value: 1}
          - {labels: '{alertname="ProfilerSoftirqImbalance", instance="network"}', value: 1}
          - {labels: '{alertname="ProfilerSystemTimeHigh", instance="kernel"}', value: 1}
          - {labels: '{alertname="ProfilerEntryPriceJumped", instance="updated"}', value: 1}
          - {labels: '{alertname="ProfilerSlowSync", instance="disk"}', value: 1}
          - {labels: '{alertname="ProfilerSessionsWaiting", instance="locked"}', value: 1}
          - {labels: '{alertname="ProfilerSessionsWaiting", instance="standby"}', value: 1}
          - {labels: '{alertname="ProfilerCompactionStalls", instance="memory"}', value: 1}
          - {labels: '{alertname="ProfilerNotRecording", instance="stuck"}', value: 1}
          - {labels: '{alertname="ProfilerNotRecording", instance="dead"}', value: 1}
