# Gives each pod a name. Nodes must find each other before they can become ready.
apiVersion: v1
kind: Service
metadata:
  name: controllers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: highwater, app.kubernetes.io/component: controller}
  ports:
    - {name: kafka, port: 9093}
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: controllers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: highwater, app.kubernetes.io/component: controller}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: controller
spec:
  serviceName: controllers
  replicas: 3
  # A pod's ordinal is its node.id.
  ordinals: {start: 101}
  # No controller is ready until the others have started.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: &labels {app.kubernetes.io/name: highwater, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Service links would become KAFKA_* variables, and so settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: *labels}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: *labels}
      containers:
        - name: highwater
          image: highwater
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: KAFKA_PROCESS_ROLES
              value: controller
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: KAFKA_LISTENERS
              value: CONTROLLER://:9093
          ports:
            - {name: kafka, containerPort: 9093}
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            # The node fits its budgets to this limit.
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /healthz, which fails while a disk is full or hangs. A restart cures neither.
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 10
            failureThreshold: 6
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 300
          # Waits until the other controllers can keep the quorum.
          lifecycle:
            preStop:
              exec:
                command: [highwater, can-stop, --wait, "60"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/highwater}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
