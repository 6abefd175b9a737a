apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 8
    terminationGracePeriodSeconds: 75
    containers:
      - name: kserve-container
        image: registry.example.com/ort-ascend:ascend
        args: [/mnt/models/model.onnx, --name=minilm, --device=npu, --threads=4]
        env:
          - name: STORAGE_URI
            value: pvc://models/minilm
        ports:
          - containerPort: 8080
            protocol: TCP
        startupProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8080}
          timeoutSeconds: 5
        resources:
          requests: {cpu: "4", memory: 8Gi, huawei.com/Ascend910: "1"}
          limits: {cpu: "4", memory: 8Gi, huawei.com/Ascend910: "1"}
