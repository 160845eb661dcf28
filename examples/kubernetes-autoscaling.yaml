# Scales the Deployment `billing` to the members that `ullage exporter` says its group needs.
#
# It needs KEDA, a Prometheus that scrapes annotated pods, and an image of yours with the `ullage` command.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ullage-exporter
spec:
  serviceName: ullage-exporter
  replicas: 1
  selector:
    matchLabels: {app: ullage-exporter}
  template:
    metadata:
      labels: {app: ullage-exporter}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9877"
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: exporter
          image: your-image-with-ullage
          command: [ullage, exporter]
          args:
            - --name-servers=rocketmq-name-server:9876
            - --group=billing
            # There is no authentication, so admit only Prometheus with a NetworkPolicy.
            - --listen=0.0.0.0:9877
            - --history=/var/lib/ullage/history.json
            # Longer than a new member takes to start.
            - --horizon=600
          ports:
            - containerPort: 9877
          readinessProbe:
            httpGet: {path: /metrics, port: 9877}
          volumeMounts:
            - {name: history, mountPath: /var/lib/ullage}
  volumeClaimTemplates:
    - metadata:
        name: history
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: billing
  minReplicaCount: 1
  maxReplicaCount: 32
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Every change moves queues, so shrink slowly.
        scaleDown:
          stabilizationWindowSeconds: 600
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus:9090
        query: max(ullage_group_members_needed{group="billing"})
        # One replica for each member that is needed.
        threshold: "1"
        # With no advice, as when the brokers cannot be reached, the replicas stay as they are.
        ignoreNullValues: "false"
