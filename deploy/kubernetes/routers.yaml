apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkrelay-router
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: router}
  template:
    metadata:
      labels: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: router}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      enableServiceLinks: false # or Kubernetes sets THINKRELAY_PORT itself, for the Service below
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 320 # --drain-timeout, and the pause below
      containers:
        - name: router
          image: thinkrelay:0.1.0
          args:
            - router
            - --port=8000
            - --grpc-port=9000
            - --prefill=thinkrelay-prefill:8101
            - --decode=thinkrelay-decode:8102
          envFrom:
            - configMapRef: {name: thinkrelay}
            - secretRef: {name: thinkrelay-router}
            - secretRef: {name: thinkrelay-link}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 9000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # the Service stops sending before the router stops listening
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay
spec:
  selector: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: router}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 9000, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thinkrelay-router
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: router}
