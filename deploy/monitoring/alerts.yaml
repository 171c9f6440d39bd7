# Prometheus alert rules for the files of `ccbench --prometheus`; see docs/nightly.md. They assume a run each day.
groups:
  - name: ccbench
    rules:
      # A run empties its file as it starts. Looking back keeps the alert firing until that run has its own verdict.
      - alert: CcbenchHostBlamed
        expr: last_over_time(ccbench_host_blamed[2h]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} blames {{ $labels.host }}"
          description: Drain the host. The run's page or results file has the evidence.

      - alert: CcbenchWrongData
        expr: ccbench_verdict{verdict="wrong_data"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} found wrong data"
          description: A collective gave a wrong result, so jobs on these hosts may too.

      - alert: CcbenchFailed
        expr: ccbench_verdict{verdict="fail"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} failed"
          description: ccbench_check_passed says which checks, and ccbench_findings what was found.

      - alert: CcbenchNoVerdict
        expr: ccbench_verdict{verdict=~"inconclusive|incomplete"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} is {{ $labels.verdict }}"
          description: The run could not decide, broke or was refused. Its output says what to do.

      - alert: CcbenchNeverEnded
        expr: ccbench_verdict{verdict="running"} == 1 and ignoring (verdict) time() - ccbench_run_start_timestamp_seconds > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} began over two hours ago and has no verdict"
          description: It was killed, or it is a long run and needs a longer limit in this rule.

      - alert: CcbenchStale
        expr: time() - ccbench_run_start_timestamp_seconds > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} has not run for over a day"
          description: Its figures say nothing about the cluster of today. Is the job still scheduled?

      - alert: CcbenchAbsent
        expr: absent(ccbench_verdict)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No ccbench metrics are scraped
          description: The file must end in .prom, lie in node-exporter's textfile directory and be readable by it.

      # The best size of each series, since small sizes are noisy.
      - record: ccbench:peak_bus_bandwidth_bytes_per_second
        expr: max without (point, statistic) (ccbench_bus_bandwidth_bytes_per_second{statistic="median"})

      - alert: CcbenchBandwidthDropped
        expr: ccbench:peak_bus_bandwidth_bytes_per_second < 0.9 * quantile_over_time(0.5, ccbench:peak_bus_bandwidth_bytes_per_second[7d])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.series }} of {{ $labels.file }} is over 10% below its week's median"
          description: ccbench compare HISTORY says since which run, and what differed then.
