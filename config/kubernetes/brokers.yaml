# Clients connect to bootstrap.highwater.svc:9092.
apiVersion: v1
kind: Service
metadata:
  name: bootstrap
spec:
  selector: {app.kubernetes.io/name: highwater, app.kubernetes.io/component: broker}
  ports:
    - {name: kafka, port: 9092}
---
# Gives each pod a name. Nodes must find each other before they can become ready.
apiVersion: v1
kind: Service
metadata:
  name: brokers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: highwater, app.kubernetes.io/component: broker}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: brokers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: highwater, app.kubernetes.io/component: broker}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: broker
spec:
  serviceName: brokers
  replicas: 3
  # A pod's ordinal is its node.id.
  ordinals: {start: 1}
  # A broker that cannot start must not keep the others from starting.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: &labels {app.kubernetes.io/name: highwater, app.kubernetes.io/component: broker}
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
      terminationGracePeriodSeconds: 420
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
              value: broker
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # Kubernetes 1.35 and later copy this label from the pod's node.
            - name: KAFKA_BROKER_RACK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://:9092
            - name: KAFKA_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).brokers.$(NAMESPACE).svc:9092
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 1, memory: 4Gi}
            # The node fits its budgets to this limit. The page cache counts towards it too.
            limits: {memory: 4Gi}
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
          # The last broker to restart is ready before it is back in every ISR, so wait for that.
          lifecycle:
            preStop:
              exec:
                command: [highwater, can-stop, --wait, "300"]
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
          requests: {storage: 100Gi}
