# SPDX-License-Identifier: GPL-2.0
#
# For `promtool test rules`. Each case has a healthy twin, for which nothing may fire.

rule_files:
  - alerts.yml

tests:
  - name: a mount is down or stuck, but not if it is idle or only slow
    interval: 1m
    input_series:
      - series: 'rpcrdma_mount_connections{mountpoint="/down",server="nas",state="connecting"}'
        values: 1x10
      - series: 'rpcrdma_mount_oldest_call_age_seconds{mountpoint="/down",server="nas"}'
        values: 0+60x10
      - series: 'rpcrdma_mount_connections{mountpoint="/stuck",server="nas",state="connecting"}'
        values: 0x10
      - series: 'rpcrdma_mount_oldest_call_age_seconds{mountpoint="/stuck",server="nas"}'
        values: 0+60x10
      - series: 'rpcrdma_mount_connections{mountpoint="/unused",server="nas",state="disconnected"}'
        values: 1x10
      - series: 'rpcrdma_mount_oldest_call_age_seconds{mountpoint="/unused",server="nas"}'
        values: 0x10
      - series: 'rpcrdma_mount_connections{mountpoint="/slow",server="nas",state="connecting"}'
        values: 0x10
      - series: 'rpcrdma_mount_oldest_call_age_seconds{mountpoint="/slow",server="nas"}'
        values: 30x10
    promql_expr_test:
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="RpcrdmaMountDown", mountpoint="/down"}'
            value: 1
          - labels: '{alertname="RpcrdmaMountStuck", mountpoint="/stuck"}'
            value: 1

  - name: connections keep breaking, and one failure is not that
    interval: 1m
    input_series:
      - series: 'rpcrdma_mount_connection_failures_total{mountpoint="/flapping",server="nas"}'
        values: 0+1x15
      - series: 'rpcrdma_mount_connection_failures_total{mountpoint="/once",server="nas"}'
        values: 0x5 1x10
    promql_expr_test:
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="RpcrdmaConnectionsKeepBreaking", mountpoint="/flapping"}'
            value: 1

  - name: a rail or a listener stays down
    interval: 1m
    input_series:
      - series: 'rpcrdma_rail_up{rail="dead"}'
        values: 0x10
      - series: 'rpcrdma_rail_up{rail="back"}'
        values: 0x3 1x7
      - series: 'rpcrdma_server_listeners{instance="bare",state="waiting"}'
        values: 1x10
      - series: 'rpcrdma_server_listeners{instance="fine",state="waiting"}'
        values: 0x10
      - series: 'rpcrdma_server_listeners{instance="fine",state="listening"}'
        values: 2x10
    promql_expr_test:
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="RpcrdmaRailDown", rail="dead"}'
            value: 1
          - labels: '{alertname="RpcrdmaListenerWaiting", instance="bare"}'
            value: 1

  - name: threads are short, but not on a quiet server or on one whose disks are slow
    interval: 1m
    input_series:
      - series: 'rpcrdma_server_wait_seconds_total{instance="short",cause="threads"}'
        values: 0+600x25
      - series: 'rpcrdma_server_call_duration_seconds_sum{instance="short"}'
        values: 0+900x25
      - series: 'rpcrdma_server_wait_seconds_total{instance="quiet",cause="threads"}'
        values: 0+6x25
      - series: 'rpcrdma_server_call_duration_seconds_sum{instance="quiet"}'
        values: 0+9x25
      - series: 'rpcrdma_server_wait_seconds_total{instance="disks",cause="threads"}'
        values: 0+600x25
      - series: 'rpcrdma_server_call_duration_seconds_sum{instance="disks"}'
        values: 0+9000x25
    promql_expr_test:
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="RpcrdmaTooFewThreads", instance="short"}'
            value: 1

  - name: the file is no longer refreshed
    interval: 1m
    input_series:
      - series: 'node_textfile_mtime_seconds{instance="stale",file="/var/lib/x/rpcrdma.prom"}'
        values: 0x10
      - series: 'node_textfile_mtime_seconds{instance="fresh",file="/var/lib/x/rpcrdma.prom"}'
        values: 0+60x10
      - series: 'node_textfile_mtime_seconds{instance="fresh",file="/var/lib/x/other.prom"}'
        values: 0x10
    promql_expr_test:
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, mountpoint, rail, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - labels: '{alertname="RpcrdmaMetricsStale", instance="stale"}'
            value: 1
