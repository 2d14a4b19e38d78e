# For Ray's cluster launcher:  ray up cluster/aws.yaml && ray dashboard cluster/aws.yaml
# Fill in the image and the two instance profiles, which give S3 access with no key to store.
# The head's must also be allowed to start workers and pass them their role.
cluster_name: oneshot
auth_mode: token
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true    # launch from inside the VPC; no node needs a public address
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: oneshot-dist:0.1.0
  container_name: oneshot
  pull_before_run: true
  run_options: ["--ulimit nofile=65536:65536", "--security-opt no-new-privileges"]
  worker_run_options: ["--shm-size=96g"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}    # it runs the drivers, and no workers
    node_config:
      InstanceType: r6i.xlarge
      IamInstanceProfile: {Name: oneshot-head}
      MetadataOptions: &tokens-only {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: p5.4xlarge    # one H100 with 16 cores
      IamInstanceProfile: {Name: oneshot-worker}
      MetadataOptions: *tokens-only
      BlockDeviceMappings: *disk

setup_commands: []    # the image has Python 3.14 and every library
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
