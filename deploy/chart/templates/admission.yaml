{{- /* The lab renders this file with text/template, as it does rbac.yaml. */ -}}
{{- if include "refit.hasPolicies" . }}
# RBAC can only allow patches of a whole object. These policies restrict each service to the fields that it writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-surge}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments]}
  matchConditions:
    - {name: refit, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:refit-drain'"}
  variables:
    {{- template "refit.changedFields" }}
    - name: wasSurged
      expression: >-
        'refit.dev/surged-by' in variables.oldLabels &&
        variables.oldLabels[?'refit.dev/surged-from'].orValue('') == string(oldObject.spec.replicas - 1)
    - name: ownersCount
      expression: "variables.wasSurged ? oldObject.spec.replicas - 1 : oldObject.spec.replicas"
  validations:
    - expression: >-
        variables.changedSpec.all(k, k == 'replicas') && variables.changedMetadata.all(k, k == 'labels') &&
        variables.changedLabels.all(k, k in ['refit.dev/surged-by', 'refit.dev/surged-from'])
      reason: Forbidden
      message: Refit may change only a Deployment's replicas, and the labels that record a surge
    - expression: >-
        'refit.dev/surged-by' in variables.labels
        ? object.spec.replicas == variables.ownersCount + 1 &&
          variables.labels[?'refit.dev/surged-from'].orValue('') == string(variables.ownersCount)
        : object.spec.replicas == variables.ownersCount
      reason: Forbidden
      message: Refit may only add one replica and record that, or take that replica back
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-surge}
spec: {policyName: refit-surge, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-nodes}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - {name: refit, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:refit-orchestrator'"}
  variables:
    {{- template "refit.changedFields" }}
  validations:
    - expression: variables.changedSpec.all(k, k in ['unschedulable', 'taints']) && variables.changedMetadata.all(k, k == 'annotations')
      reason: Forbidden
      message: Refit may only cordon, taint and annotate a Node
    - expression: >-
        variables.changedAnnotations.all(k, k.startsWith('refit.dev/') ||
        k in ['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt'])
      reason: Forbidden
      message: Refit may change only its own annotations on a Node, and those that hold off an autoscaler
    - expression: >-
        object.spec.?taints.orValue([]).filter(t, t.key != 'refit.dev/upcoming' || t.effect != 'PreferNoSchedule') ==
        oldObject.spec.?taints.orValue([]).filter(t, t.key != 'refit.dev/upcoming' || t.effect != 'PreferNoSchedule')
      reason: Forbidden
      message: Refit may change no taint but refit.dev/upcoming:PreferNoSchedule
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-nodes}
spec: {policyName: refit-nodes, validationActions: [Deny]}
---
# RBAC cannot restrict create to one name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-lease}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}
  matchConditions:
    - {name: refit, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:refit-orchestrator'"}
  validations:
    - expression: object.metadata.name == 'refit'
      reason: Forbidden
      message: Refit may create no Lease but its own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-lease}
spec: {policyName: refit-lease, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-authors}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [certificates.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [certificatesigningrequests]}
  matchConditions:
    - {name: refit, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:refit-skew'"}
  validations:
    - expression: oldObject.spec.signerName == 'refit.dev/author'
      reason: Forbidden
      message: Refit may delete only the requests with which users prove their names to it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-authors}
spec: {policyName: refit-authors, validationActions: [Deny]}
{{- end }}

{{- /* The keys that a request changes. The policies list the keys that may change, so they also protect fields added later. */}}
{{- define "refit.changedFields" }}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - name: changed
      expression: >-
        [[dyn(object.spec), dyn(oldObject.spec)], [dyn(object.metadata), dyn(oldObject.metadata)],
         [dyn(variables.labels), dyn(variables.oldLabels)],
         [dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]
        ].map(pair, pair[0].filter(k, !(k in pair[1]) || pair[0][k] != pair[1][k]) + pair[1].filter(k, !(k in pair[0])))
    - {name: changedSpec, expression: "variables.changed[0]"}
    - {name: changedMetadata, expression: "variables.changed[1].filter(k, !(k in ['generation', 'managedFields', 'resourceVersion']))"}
    - {name: changedLabels, expression: "variables.changed[2]"}
    - {name: changedAnnotations, expression: "variables.changed[3]"}
{{- end }}
