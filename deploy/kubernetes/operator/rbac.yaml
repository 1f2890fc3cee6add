apiVersion: v1
kind: ServiceAccount
metadata: {name: modelyard-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: modelyard-operator}
rules:
  - {apiGroups: [vllm.ai], resources: [semanticrouters], verbs: [list, watch]}
  - {apiGroups: [vllm.ai], resources: [semanticrouters/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}  # it deletes superseded ones of its own
  - {apiGroups: [""], resources: [pods], verbs: [list]}  # to ask each what it serves
  - apiGroups: [""]
    resources: [configmaps, services, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch]
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
  # These go when a router stops asking for them.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: modelyard-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: modelyard-operator}
subjects: [{kind: ServiceAccount, name: modelyard-operator}]
