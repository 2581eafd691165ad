# All that the Kubernetes provider needs from a cluster. Apply it with: kubectl apply -f manifests.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Your application runs as this account. Move it, and the subject below, to your application's namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandbind
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandbind
  namespace: sandboxes
subjects:
  - kind: ServiceAccount
    name: sandbind
    namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sandbind
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandbind
  namespace: sandboxes
rules:
  - apiGroups: [""]
    resources: [namespaces] # A Role grants only its own.
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
# No Pod in the namespace has any network, unless a policy below gives it one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
  namespace: sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# This is for sandboxes whose Spec.Network is Open, and for a moment during the provider's check of the network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: open
  namespace: sandboxes
spec:
  podSelector:
    matchLabels:
      sandbind/network: open
  policyTypes: [Egress]
  egress: [{}]
---
# The provider checks that the policies are enforced, by connecting to a Pod of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probe
  namespace: sandboxes
spec:
  podSelector:
    matchLabels:
      sandbind/network: probe
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
# This is room for 100 running sandboxes and 1,000 in all, with the default options.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandbind
  namespace: sandboxes
spec:
  hard:
    pods: "110"
    limits.cpu: "170"
    limits.memory: 120Gi
    persistentvolumeclaims: "1000"
    requests.storage: 10000Gi
