# Tags a whole archive once, on the cluster of ray-cluster.yaml. nightly.yaml then keeps it up to date.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: oneshot-tag
spec:
  clusterSelector:
    ray.io/cluster: oneshot
  entrypoint: >-
    oneshot run /app/jobs/tag-nightly.yaml --set 1.deadline=null --set 1.gpus=8
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: submitter
          image: oneshot-dist:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: oneshot-token, key: auth_token}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
