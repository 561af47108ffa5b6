# All that orch needs in a namespace. Bind it to each user or service account that runs orch there:
#     kubectl apply --namespace NAMESPACE --filename role.yml
#     kubectl create rolebinding orch --namespace NAMESPACE --role orch --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orch
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets, persistentvolumeclaims]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [pods/exec, pods/attach, pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
