# Gives each pod its name.
apiVersion: v1
kind: Service
metadata:
  name: highwater-controller
spec:
  clusterIP: None
  # No controller is ready until they have found each other.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: highwater
    app.kubernetes.io/component: controller
  ports:
    - {name: controller, port: 9093}
    - {name: admin, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: highwater-controller
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
      app.kubernetes.io/component: controller
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: highwater-controller
spec:
  serviceName: highwater-controller
  # Must match HIGHWATER_CONTROLLER_QUORUM_VOTERS, here and in brokers.yaml.
  replicas: 3
  # A pod's ordinal is its node id.
  ordinals:
    start: 1
  # The first controller is not ready without the others, so it must not hold them back.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: highwater
        app.kubernetes.io/component: controller
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Two minutes for preStop, and the five after which the node gives up a clean stop.
      terminationGracePeriodSeconds: 450
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: highwater
                  app.kubernetes.io/component: controller
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: highwater
              app.kubernetes.io/component: controller
      initContainers:
        - name: format
          image: highwater
          args: [format, --config, /etc/highwater/controller.properties, --ignore-formatted, --cluster-id, $(CLUSTER_ID)]
          env: &env
            - name: CLUSTER_ID
              valueFrom: {configMapKeyRef: {name: highwater-cluster, key: id}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HIGHWATER_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: HIGHWATER_CONTROLLER_QUORUM_VOTERS
              value: >-
                1@highwater-controller-1.highwater-controller.$(NAMESPACE).svc:9093,
                2@highwater-controller-2.highwater-controller.$(NAMESPACE).svc:9093,
                3@highwater-controller-3.highwater-controller.$(NAMESPACE).svc:9093
          volumeMounts: &mounts
            - {name: data, mountPath: /var/lib/highwater}
            - {name: settings, mountPath: /etc/highwater, readOnly: true}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: &resources
            # No limit on CPU: a throttled controller misses heartbeats.
            requests: {cpu: 250m, memory: 512Mi}
      containers:
        - name: highwater
          image: highwater
          args: [server, --config, /etc/highwater/controller.properties]
          env: *env
          volumeMounts: *mounts
          securityContext: *confined
          resources: *resources
          ports:
            - {name: controller, containerPort: 9093}
            - {name: admin, containerPort: 9644}
          # It answers during recovery too, so a slow start needs no startup probe.
          livenessProbe:
            httpGet: {path: /health/live, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Rollouts and the disruption budget go by readiness, and traffic does not. So ready means in sync.
          readinessProbe:
            httpGet: {path: /health/in-sync, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # A rollout does not look at the pods that it has yet to reach, one of which may be down.
            preStop:
              exec:
                command: [highwater, cluster, can-stop, --wait, --timeout, 2m, --admin, "127.0.0.1:9644"]
      volumes:
        - name: settings
          configMap: {name: highwater-controller}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
# Without a login, whoever reaches the controller listener can change the voters.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: highwater-controller
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: highwater
      app.kubernetes.io/component: controller
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: controller}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: highwater
    - ports: [{port: admin}]
