# Starts a training job on two nodes of eight NVIDIA GPUs only if they pass `ccbench preflight`, and keeps the result
# for `ccbench fleet`. To guard a manifest of your own, copy the args and the last two variables into it.
# Change the lines marked EDIT. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # gives pod 0 the name train-0.train
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: train
  ports:
    - name: rendezvous
      port: 29500
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: &nodes 2 # EDIT, and PET_NNODES below
  parallelism: *nodes
  # A retry would land on the same bad node. Unlike backoffLimit, this lets pod 0 finish writing the result.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: train
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # RDMA pins more than a container's 8 MiB. A pod cannot raise that limit, and IPC_LOCK lifts it only for root.
        # Where the nodes' container runtime has LimitMEMLOCK=infinity, leave out this line and IPC_LOCK.
        runAsUser: 0
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: train
      containers:
        - name: train
          image: registry.example.com/train:latest # EDIT: your job's image, with ccbench installed
          args:
            - torchrun
            - --no-python
            - ccbench
            - preflight
            - --budget=10s
            - --jsonl=/results/preflight-$(JOB_UID).jsonl
            - --
            - python # EDIT: what each rank runs
            - train.py
          env:
            - name: PET_NNODES
              value: "2"
            - name: PET_NPROC_PER_NODE
              value: "8" # EDIT, and the limit below
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: PET_MASTER_ADDR
              value: train-0.train
            - name: CCBENCH_HOST_NAME # so that a verdict names the node and not the pod
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          resources:
            limits:
              nvidia.com/gpu: 8 # EDIT: or amd.com/gpu, habana.ai/gaudi; add your RDMA resource
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK]
          volumeMounts:
            - name: results
              mountPath: /results
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: results
          persistentVolumeClaim:
            claimName: ccbench-results # EDIT: ReadWriteMany, since every pod mounts it
        - name: shared-memory # NCCL needs more than a container's 64 MB
          emptyDir:
            medium: Memory
