apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 2
  selector:
    matchLabels: { app: dmrac-router }
  template:
    metadata:
      labels: { app: dmrac-router }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 101, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: nginx
          image: nginx:stable
          command: [nginx, -e, stderr, -c, /etc/router/nginx.conf, -g, "daemon off;"]
          ports: [{ name: grpc, containerPort: 14500 }]
          readinessProbe: { tcpSocket: { port: grpc } }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: configuration, mountPath: /etc/router, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: configuration, configMap: { name: router } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: dmrac
spec:
  type: LoadBalancer
  selector: { app: dmrac-router }
  ports: [{ port: 14500 }]
