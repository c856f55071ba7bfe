# One pipeline: a daemon and its spare. ../operate/containers.md explains the choices.
apiVersion: v1
kind: ConfigMap
metadata:
  name: walferry-shop
data:
  WALFERRY_DSN: >-
    host=db.example.com port=5432 dbname=shop user=walferry
    sslmode=verify-full sslrootcert=/etc/walferry/db-ca.crt
  WALFERRY_SOURCE_PASSWORD_FILE: /etc/walferry/postgres-password
  WALFERRY_SLOT: shop
  WALFERRY_BROKERS: kafka.example.com:9093
  WALFERRY_KAFKA_SECURITY_PROTOCOL: sasl_ssl
  # Leave this out if a public authority signed the brokers' certificates.
  WALFERRY_KAFKA_SSL_CA_LOCATION: /etc/walferry/kafka-ca.crt
  WALFERRY_KAFKA_SASL_MECHANISM: PLAIN
  WALFERRY_KAFKA_SASL_USERNAME: walferry
  WALFERRY_KAFKA_SASL_PASSWORD_FILE: /etc/walferry/kafka-password
  # In an IPv6 cluster, write '[::]:9641'.
  WALFERRY_HTTP_LISTEN: 0.0.0.0:9641
  WALFERRY_LOG_FORMAT: json
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: walferry-shop
spec:
  # One publishes and the other is its spare. They settle which through a lock in PostgreSQL.
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # This outlasts service.connect_timeout, so a pod that exits at its start replaces no good one.
  minReadySeconds: 30
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: walferry
      app.kubernetes.io/instance: shop
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The daemon exits within 10 seconds of SIGTERM.
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      # A spare does not try Kafka until it takes over. Without this check, a rolling update
      # would replace every good pod with one that cannot log in there.
      initContainers:
        - name: check
          args: [status]
          image: &image registry.example.com/walferry:0.2.0
          envFrom: &settings
            - configMapRef: {name: walferry-shop}
          # The end of the log, which gives the cause of an exit, then shows in `kubectl describe`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: &resources
            requests: {cpu: 100m, memory: 128Mi}
            # Memory holds a few copies of the largest row.
            limits: {memory: 1Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            # With subPath, a changed secret would never reach the files.
            - {name: secrets, mountPath: /etc/walferry, readOnly: true}
            # Only `walferry verify` writes here.
            - {name: verify, mountPath: /var/tmp}
      containers:
        - name: walferry
          args: [run]
          image: *image
          envFrom: *settings
          terminationMessagePolicy: FallbackToLogsOnError
          resources: *resources
          securityContext: *restricted
          volumeMounts: *mounts
          ports:
            - {name: http, containerPort: 9641}
          # A spare never passes /readyz, so a rolling update would wait for ever on that page.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
      volumes:
        - name: secrets
          secret: {secretName: walferry-shop, defaultMode: 0440}
        - name: verify
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: walferry-shop
spec:
  maxUnavailable: 1
  # Pods that keep exiting must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: walferry
      app.kubernetes.io/instance: shop
