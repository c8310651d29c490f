# Trains on three pods over tcp. It needs an image with fedcomm on PATH, a volume claim
# named train-data that holds site-0.csv to site-2.csv, and a secret:
#     kubectl create secret generic train --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # gives pod 0 the name train-0.train
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed # sets JOB_COMPLETION_INDEX, the rank
  completions: 3
  parallelism: 3
  backoffLimit: 0 # one rank cannot start again without the others
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: train
          image: registry.example.org/fedcomm
          command: [fedcomm, train]
          args: ["--data=/data/site-{rank}.csv", --label=diagnosis, --model=/data/model.json]
          env:
            - {name: COMMUNICATOR, value: tcp}
            - {name: COMMUNICATOR_WORLD_SIZE, value: "3"} # the same as completions
            - {name: COMMUNICATOR_ADDRESS, value: "train-0.train:9091"}
            - name: COMMUNICATOR_TOKEN
              valueFrom:
                secretKeyRef: {name: train, key: token}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: sockets, mountPath: /tmp} # where a rank meets its plugin
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: train-data}
        - name: sockets
          emptyDir: {}
