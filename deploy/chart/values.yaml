# make install and a released chart set the image for you. Otherwise, name the image that make image pushed. See docs/install.md.
image:
  repository: refit
  tag: "" # empty means the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # such as [{name: regcred}]

agent:
  # The agent's configuration file, which names its driver. See docs/agent.md. Without it, the agents only report.
  # Write its keys here, and quote text such as "0644" or "yes". Or pass the file itself: --set-file agent.config=agent.yaml
  config:
  # The port for the agent's probes and metrics. The agent uses hostNetwork, so this port must be free on every node.
  httpPort: 14280
  # The path of the kubelet's kubeconfig on the host, with which the agent reads its node's Pods. Set it if the agent cannot find it.
  kubeletKubeconfig: ""
  # Set this if the kubelet's credentials cannot be used. Every agent can then read every Pod, including its environment variables.
  readAllPods: false
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}

services:
  # Set this to false if the services run outside the cluster, from docker-compose.yaml.
  enabled: true
  # The replicas of each service. One leads, and the rest stand by. 0 means 2, or 1 if only one node can run them.
  replicas: 0
  # The version skew policy: upstream, openshift, or empty for the platform's own.
  policy: ""
  # How long a leader may be silent before a standby takes over. Raise it on slow machines.
  lease: 3s
  # Before Kubernetes 1.30, --surge needs this. It lets the drain service change anything in any Deployment. From 1.30 it has no effect.
  patchDeployments: false
  # The log of a finished rollout is dropped once any of these three limits is exceeded. An open rollout is never dropped.
  retention: 2160h
  keepRollouts: 1000
  keepSize: 4Gi
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}

nats:
  # The URL of an existing NATS, such as nats://10.0.0.5:4222. The chart then installs no NATS. See docs/install.md.
  url: ""
  # 1, 3 or 5. 0 means 3, or 1 if fewer than three nodes can run them. You cannot change it later.
  replicas: 0
  # The host port at which clients reach NATS without kube-proxy or the CNI. 0 opens none.
  # A single replica uses hostNetwork. A host firewall must then allow this port, and the probes use the next one.
  hostPort: 14222
  # The StorageClass of each replica's volume. Without one, three or five replicas use the default StorageClass.
  # If there is no default, or only one replica, NATS keeps the log in /var/lib/refit-nats on its nodes.
  storageClass: ""
  # The size of each volume. The log may grow to three quarters of this, on a volume or on a node's disk.
  size: 10Gi
  # To keep the log on certain nodes' disks, name one node for each replica. Otherwise the chart chooses, and prefers the control plane.
  nodes: []
  # The same, for a single replica.
  node: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 2Gi}

webhook:
  # The name of a Secret whose key "url" holds a Slack-compatible webhook. See docs/monitoring.md.
  secret: ""
  # The name of this cluster in the notifications.
  clusterName: ""

monitoring:
  # Adds a PodMonitor and the alert rules, for the Prometheus Operator.
  enabled: false
  # Pods that use hostNetwork serve metrics only on 127.0.0.1, unless you set this or enabled.
  onNodeAddress: false
  # The labels by which your Prometheus selects the PodMonitor and the rules.
  labels: {}

credentials:
  # A Job creates the missing Secrets before each install and upgrade. Set this to false to use your own, from refit-nats init.
  create: true
  # Raise it to replace every key and password.
  generation: 1

# RBAC subjects who may use the CLI. Operators can start and control rollouts, and viewers can read the log.
# Cluster admins need no entry. See docs/security.md.
operators: [] # such as [{kind: Group, name: platform-team}]
viewers: []

# These three apply to the services and NATS. The agents run on every Linux node, and tolerate every taint.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
nodeSelector:
  kubernetes.io/os: linux
priorityClassName: system-cluster-critical

# debug, info, warn or error.
logLevel: info
