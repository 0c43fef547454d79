# Workers whose dead letters are on their own volumes. Empty a worker's store before you scale it away.
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  clusterIP: None
  # A worker is not ready during an outage, which is when its page is needed.
  publishNotReadyAddresses: true
  selector: { app: billing }
  ports:
    - { name: http, port: 9464 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: billing
spec:
  serviceName: billing
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: billing }
  template:
    metadata:
      labels: { app: billing }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Keep this above drain_timeout plus 5 seconds.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: pawl:0.1.0
          args: [forward]
          env:
            - { name: PAWL_BROKERS, value: "kafka:9092" }
            - { name: PAWL_GROUP, value: "billing" }
            - { name: PAWL_TOPICS, value: "orders" }
            - { name: PAWL_FORWARD__URL, value: "http://billing-api:8080/orders" }
            - { name: PAWL_FORWARD__HEADERS__CONTENT_TYPE, value: "application/json" }
            - { name: PAWL_DEAD_LETTERS__PATH, value: "/var/lib/pawl/store" }
            - { name: PAWL_DEAD_LETTERS__MAX_BYTES, value: "2GiB" }
            - { name: PAWL_HTTP__LISTEN, value: "0.0.0.0:9464" }
            - { name: PAWL_HTTP__TOKEN_FILE, value: "/run/secrets/pawl/token" }
            - { name: RUST_LOG_FORMAT, value: "json" }
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 15
            timeoutSeconds: 15
            failureThreshold: 4
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 15
            timeoutSeconds: 15
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: store, mountPath: /var/lib/pawl }
            - { name: token, mountPath: /run/secrets/pawl, readOnly: true }
      volumes:
        - name: token
          secret: { secretName: billing-token }
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # The store's files take more than dead_letters.max_bytes counts.
          requests: { storage: 20Gi }
