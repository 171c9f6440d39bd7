# Runs a suite on two nodes of eight NVIDIA GPUs, a pod on each, and keeps the results on a volume.
# Change the lines marked EDIT. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: Service
metadata:
  name: ccbench
spec:
  clusterIP: None # gives pod 0 the name ccbench-0.ccbench
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: ccbench
  ports:
    - name: rendezvous
      port: 29500
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ccbench
spec:
  completionMode: Indexed
  completions: &nodes 2 # EDIT, and PET_NNODES below
  parallelism: *nodes
  # A failure is the answer, so nothing is retried. Unlike backoffLimit, this lets pod 0 finish its report.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ccbench
    spec:
      subdomain: ccbench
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
                  app.kubernetes.io/name: ccbench
      containers:
        - name: ccbench
          image: registry.example.com/ccbench:cuda # EDIT
          args: [run-suite, smoke] # EDIT: a shipped suite, or the path of a mounted one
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
              value: ccbench-0.ccbench
            - name: CCBENCH_HOST_NAME # so that a verdict names the node and not the pod
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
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
