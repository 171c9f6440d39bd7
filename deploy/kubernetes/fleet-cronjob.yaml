# Every hour, gives each node one status from the results that job.yaml and guarded-job.yaml leave on the volume.
# It starts no test and changes no node. Change the lines marked EDIT. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ccbench-fleet
data:
  # EDIT: the nodes that should be there, as `kubectl get nodes` names them
  hosts.txt: |
    gpu[01-16]
  repaired.txt: |
    # Add a line after each repair, with its time in UTC:
    # gpu07 2026-03-01T14:30 new cable
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: ccbench-fleet
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # the Job fails unless every node passes. That is the answer, so nothing is retried
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels:
            app.kubernetes.io/name: ccbench-fleet
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: fleet
              image: registry.example.com/ccbench:cpu # EDIT
              args:
                - ccbench
                - fleet
                - /results
                - --inventory=/lists/hosts.txt
                - --repaired=/lists/repaired.txt
                - --max-age=7d # EDIT: how often each node must have passed
                - --exclude-file=/results/fleet-bad-hosts
                - --html=/results/fleet.html
                - --prometheus=/results/fleet.prom
              resources:
                requests: {cpu: "2", memory: 1Gi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: results
                  mountPath: /results
                - name: lists
                  mountPath: /lists
                  readOnly: true
          volumes:
            - name: results
              persistentVolumeClaim:
                claimName: ccbench-results # EDIT: the claim that the jobs write to
            - name: lists
              configMap:
                name: ccbench-fleet
