# Two replicas of "backstop serve". README.md says what to set up first.
apiVersion: v1
kind: ConfigMap
metadata:
  name: backstop
data:
  backstop.yaml: |
    upstreams:
      shop: {url: "http://shop:8081", token_env: SHOP_RESEND_TOKEN}
    topics:
      orders.paid: {upstream: shop, groups: [billing, shipping]}
    admin:
      tokens:
        operator: {token_env: OPERATOR_TOKEN}
        prometheus: {token_env: METRICS_TOKEN, access: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: backstop
  labels: {app.kubernetes.io/name: backstop}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: backstop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: backstop}
    spec:
      # A replica finishes its jobs and its requests before it stops, which can take longer than the default 30 s.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Kubernetes would otherwise set BACKSTOP_PORT and more for the service below.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: backstop}
      containers:
        - name: backstop
          image: backstop:1.2.3
          args: [serve, --listen, ":8080", --json]
          ports:
            - {name: http, containerPort: 8080}
          env:
            # Go does not know the memory limit below. Keep this at about 80% of it.
            - {name: GOMEMLIMIT, value: 800MiB}
          envFrom:
            - secretRef: {name: backstop}
          volumeMounts:
            - {name: config, mountPath: /etc/backstop, readOnly: true}
            - {name: ca, mountPath: /etc/backstop-ca, readOnly: true}
            - {name: tmp, mountPath: /tmp} # for "backstop send --file"
          # A replica keeps running while a server is down, so only the readiness probe checks the servers.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: backstop}
        - name: ca
          configMap: {name: backstop-ca, optional: true}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: backstop
  labels: {app.kubernetes.io/name: backstop}
spec:
  selector: {app.kubernetes.io/name: backstop}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: backstop
spec:
  maxUnavailable: 1
  # While a server is down, no replica is ready. That must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: backstop}
