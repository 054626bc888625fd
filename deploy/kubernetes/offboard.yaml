apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: offboard
spec:
  serviceName: offboard
  replicas: 2
  selector:
    matchLabels: { app: dmrac-offboard }
  template:
    metadata:
      labels: { app: dmrac-offboard }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "14580" }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: offboard
          image: dmrac
          # The dashboard has no authentication, so no Service exposes its port.
          args: [offboard, --data, /data, --listen, "0.0.0.0:14500", --http, "0.0.0.0:14580"]
          ports:
            - { name: grpc, containerPort: 14500 }
            - { name: http, containerPort: 14580 }
          # The probes use HTTP, because Kubernetes's gRPC probe cannot do mutual TLS.
          readinessProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /health, port: http }, initialDelaySeconds: 30 }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: authority, mountPath: /data/authority.toml, subPath: authority.toml, readOnly: true }
            - { name: operators, mountPath: /data/operators, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: authority, secret: { secretName: dmrac-authority, defaultMode: 288 } }
        - { name: operators, configMap: { name: dmrac-operators } }
        - { name: scratch, emptyDir: { medium: Memory } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 2Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: offboard
spec:
  clusterIP: None
  selector: { app: dmrac-offboard }
---
# nginx resolves a name only when it starts. So each pod gets a Service, whose address survives the pod's restart.
apiVersion: v1
kind: Service
metadata:
  name: offboard-0
spec:
  selector: { statefulset.kubernetes.io/pod-name: offboard-0 }
  ports: [{ port: 14500 }]
---
apiVersion: v1
kind: Service
metadata:
  name: offboard-1
spec:
  selector: { statefulset.kubernetes.io/pod-name: offboard-1 }
  ports: [{ port: 14500 }]
