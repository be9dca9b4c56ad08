apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkrelay-prefill
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0} # needs no spare GPU
  selector:
    matchLabels: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: prefill}
  template:
    metadata:
      labels: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: prefill}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 360
      initContainers:
        # Listed here, it runs beside the shim and is stopped only once the shim has drained.
        - name: vllm
          restartPolicy: Always
          image: vllm/vllm-openai:v0.35.0
          command: [vllm, serve, $(THINKRELAY_MODEL)]
          args:
            - --host=127.0.0.1
            - --port=8000
            - --enable-scale-out
            - --enable-prompt-tokens-details
            - --enable-server-load-tracking
            - --reasoning-parser=$(REASONING_PARSER)
            - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_producer"}'
          envFrom:
            - configMapRef: {name: thinkrelay}
          env:
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      containers:
        - name: shim
          image: thinkrelay:0.1.0
          args: [prefill, --port=8101, --engine=vllm, "--engine-url=http://127.0.0.1:8000"]
          envFrom:
            - configMapRef: {name: thinkrelay}
            - secretRef: {name: thinkrelay-link}
          ports:
            - {name: link, containerPort: 8101}
          readinessProbe:
            grpc: {port: 8101}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay-prefill
spec:
  clusterIP: None # routers resolve this name to every pod, and judge each one's health themselves
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: thinkrelay, app.kubernetes.io/component: prefill}
  ports:
    - {name: link, port: 8101}
