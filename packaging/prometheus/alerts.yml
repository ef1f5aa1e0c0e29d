# SPDX-License-Identifier: GPL-2.0
#
# Alerts on the output of `rpcrdmactl metrics`. Add this file to rule_files in prometheus.yml.

groups:
  - name: rpcrdma
    rules:
      - alert: RpcrdmaMountDown
        expr: |
          sum without (state) (rpcrdma_mount_connections{state=~"connecting|disconnected"}) > 0
          and rpcrdma_mount_oldest_call_age_seconds > 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.mountpoint }} has calls waiting, and no connection to {{ $labels.server }}"
          description: "Run rpcrdmactl doctor {{ $labels.mountpoint }}"

      - alert: RpcrdmaMountStuck
        expr: |
          rpcrdma_mount_oldest_call_age_seconds > 60
          unless sum without (state) (rpcrdma_mount_connections{state=~"connecting|disconnected"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.server }} has left a call of {{ $labels.mountpoint }} unanswered for over a minute"
          description: "Run rpcrdmactl doctor on the server"

      - alert: RpcrdmaConnectionsKeepBreaking
        expr: increase(rpcrdma_mount_connection_failures_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.mountpoint }} keeps losing its connection to {{ $labels.server }}"
          description: "Run rpcrdmactl status {{ $labels.mountpoint }} for the cause"

      - alert: RpcrdmaRailDown
        expr: rpcrdma_rail_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Rail {{ $labels.rail }} to {{ $labels.server }} is down"
          description: "Run rpcrdmactl rails for the cause"

      - alert: RpcrdmaTooFewThreads
        expr: |
          rate(rpcrdma_server_wait_seconds_total{cause="threads"}[5m]) > 1
          and ignoring (cause)
          rate(rpcrdma_server_wait_seconds_total{cause="threads"}[5m])
            / ignoring (cause) rate(rpcrdma_server_call_duration_seconds_sum[5m]) > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Calls spend most of their time waiting for an nfsd thread"
          description: "Raise threads= in /etc/nfs.conf, unless the processors or the disks are fully busy"

      - alert: RpcrdmaListenerWaiting
        expr: rpcrdma_server_listeners{state="waiting"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "nfsd has an RDMA listener without a device"
          description: "Run rpcrdmactl doctor"

      - alert: RpcrdmaMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?rpcrdma.prom"} > 300
        labels:
          severity: warning
        annotations:
          summary: "The metrics of rpcrdma are old, so its other alerts are blind"
          description: "Run systemctl status rpcrdma-metrics"
