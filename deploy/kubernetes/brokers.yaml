# Gives each pod its name, and clients their bootstrap address.
apiVersion: v1
kind: Service
metadata:
  name: highwater-broker
spec:
  clusterIP: None
  # A broker becomes ready by replicating, for which the others must already find it.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: highwater
    app.kubernetes.io/component: broker
  ports:
    - {name: kafka, port: 9092}
    - {name: admin, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: highwater-broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
      app.kubernetes.io/component: broker
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: highwater-broker
spec:
  serviceName: highwater-broker
  # To shrink it, first empty the last broker with `highwater cluster decommission`.
  replicas: 3
  # A pod's ordinal is its node id.
  ordinals:
    start: 101
  # After a full outage a partition may wait for all its replicas, so no broker may wait for another.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
      app.kubernetes.io/component: broker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: highwater
        app.kubernetes.io/component: broker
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
                  app.kubernetes.io/component: broker
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: highwater
              app.kubernetes.io/component: broker
      initContainers:
        - name: format
          image: highwater
          args: [format, --config, /etc/highwater/broker.properties, --ignore-formatted, --cluster-id, $(CLUSTER_ID)]
          env: &env
            - name: CLUSTER_ID
              valueFrom: {configMapKeyRef: {name: highwater-cluster, key: id}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: HIGHWATER_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            # Empty, and so unset, where Kubernetes does not copy this label from the machine to the pod.
            - name: HIGHWATER_BROKER_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - name: HIGHWATER_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).highwater-broker.$(NAMESPACE).svc:9092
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
            # No limit on memory: the page cache counts towards it, and serves the consumers.
            requests: {cpu: "1", memory: 2Gi}
      containers:
        - name: highwater
          image: highwater
          args: [server, --config, /etc/highwater/broker.properties]
          env: *env
          volumeMounts: *mounts
          securityContext: *confined
          resources: *resources
          ports:
            - {name: kafka, containerPort: 9092}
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
          configMap: {name: highwater-broker}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
