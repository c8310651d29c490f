# Runs a federation's hub. It needs an image with fedcomm on PATH, and a secret:
#     kubectl create secret generic hub --from-file=roster.json --from-file=hub.key
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  type: LoadBalancer # of plain TCP: the parties refuse a balancer that ends their TLS
  selector:
    app: hub
  ports:
    - {name: parties, port: 9091, targetPort: parties}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hub
spec:
  replicas: 1 # all parties of a job must reach the same process
  strategy:
    type: Recreate # running jobs resume with the new one
  selector:
    matchLabels:
      app: hub
  template:
    metadata:
      labels:
        app: hub
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: hub
          image: registry.example.org/fedcomm
          command: [fedcomm, hub]
          args:
            - --roster=/secrets/roster.json
            - --key=/secrets/hub.key
            - --listen=:9091
            - --status=:9092 # has no login, so the Service leaves it out
            - --max-memory=1GiB
          ports:
            - {name: parties, containerPort: 9091}
            - {name: status, containerPort: 9092}
          readinessProbe:
            httpGet: {path: /healthz, port: status}
          livenessProbe:
            httpGet: {path: /healthz, port: status}
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: hub, defaultMode: 0440}
