# docs/kubernetes.md explains how to make the images and Secrets that these name.

images:
  services: ""
  builder: ""
  runtime: ""
  # A Secret of this name in each of the three namespaces.
  pullSecret: ""

# A Secret with the keys DATABASE_URL, TOKEN and ORCHESTRATOR_TOKEN, and optionally SECRET_KEY.
secret: shiponce

sourceStore:
  # s3://bucket/prefix
  url: ""
  # A Secret of AWS_* variables, beside the services and (read-only) in the builds' namespace.
  secret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for both services.
  secret: ""
  # Only where something else, such as a service mesh, encrypts the traffic.
  allowPlaintext: false

publish:
  replicas: 2
  # Further SHIPONCE_* variables, such as SHIPONCE_MAX_PREVIEWS: 3 or SHIPONCE_RESERVED_DOMAINS: example.com.
  env: {}
  # Further sources of variables, as in a container's envFrom.
  envFrom: []
  # With TLS, each probe starts Python. Allow more time on slow nodes.
  readinessProbe: {periodSeconds: 10, timeoutSeconds: 8}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

orchestrator:
  replicas: 2
  env: {}
  envFrom: []
  readinessProbe: {periodSeconds: 10, timeoutSeconds: 8}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

builds:
  # The default is <release>-builds.
  namespace: ""
  # Each app gets a repository below this, such as registry.example.com/apps.
  registry: ""
  # Makes `registry` the one repository of all apps, for a registry that creates none by itself, such as Amazon ECR.
  singleRepository: false
  # Deletes the images that no retained release needs. Turn it off while two clusters use the same `registry`.
  deleteImages: true
  # Where a Dockerfile's FROM is looked for first, with no login, such as {docker.io: mirror.example.com/hub}.
  registryMirrors: {}
  # Allows plain HTTP and any certificate.
  insecureRegistry: false
  # A docker-registry Secret in the builds' namespace.
  pushSecret: ""
  # How many run at once. The others wait, and tenants take turns.
  max: 10
  resources: {}
  # NetworkPolicy egress rules for a registry, store or package mirror that has a private address.
  egress: []

apps:
  # The default is <release>-apps.
  namespace: ""
  # Apps are served at <slug>.<domain>.
  domain: ""
  replicas: 1
  # The orchestrator sends a new release's pods its health check. Turn it off only if it cannot reach them.
  directChecks: true
  resources: {}
  # The `hard` limits of a ResourceQuota on all apps, previews and release steps together, such as {pods: 500}.
  quota: {}
  egress: []

ingress:
  className: ""
  annotations: {}
  # The ingress controller's namespace. Only it, `from` and the orchestrator may reach apps.
  namespace: ""
  # NetworkPolicy peers, for a cloud load balancer or a controller on the host's network, such as
  # [{ipBlock: {cidr: 10.0.0.0/24}}]. Leave out the range of the pods' addresses.
  from: []
  # Where the orchestrator asks the controller whether it serves a release, such as http://traefik.traefik.svc.
  address: ""
  # How long the controller may take to act on a change. Each release and delete waits this long.
  delaySeconds: 5
  # A wildcard certificate's Secret in the apps' namespace, for slugs and previews.
  tlsSecret: ""
  # The cert-manager issuer of custom domains' certificates. Its kind is ClusterIssuer, or Issuer for one in the apps'
  # namespace. Without a name, custom domains get no certificate.
  issuer: {name: "", kind: ClusterIssuer}

# For builds and apps. Its runtime must support user namespaces.
runtimeClassName: ""

# What builds and apps may not reach: private addresses and clouds' metadata services. Add your pod, service and node
# ranges if they are not within these.
privateRanges:
  ipv4: [10.0.0.0/8, 100.64.0.0/10, 168.63.129.16/32, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
  ipv6: ["fc00::/7", "fe80::/10"]
