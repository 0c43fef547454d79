# Scales deployment.yaml with KEDA, by what Prometheus has of the workers' own diagnosis. Remove `replicas` from that file.
#
# KEDA's Kafka scaler goes by the lag, which one slow record drives to the maximum.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: billing
  # With no worker, nothing replays dead letters and nothing reports.
  minReplicaCount: 1
  # At most the number of partitions.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          policies: [{ type: Pods, value: 2, periodSeconds: 60 }]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        threshold: "1"
        ignoreNullValues: "false"
        # The workers that are needed: each counts for the share of its calls that run, and for two if it wants help.
        query: |
          sum(
            (pawl_more_workers_would_help{group="billing"} == 1) * 2
            or avg_over_time(pawl_running_calls{group="billing"}[5m]) / pawl_concurrency * 1.25 < 1
            or pawl_concurrency{group="billing"} * 0 + 1
          )
