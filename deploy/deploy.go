// Package deploy embeds the templates of the Helm chart that the lab applies without Helm.
package deploy

import _ "embed"

// RBAC is the template for the service accounts and their roles, and Admission is the one for the admission policies.
// They need only .Release.Namespace, and a template function "include" that says whether the cluster supports such policies.
var (
	//go:embed chart/templates/rbac.yaml
	RBAC string
	//go:embed chart/templates/admission.yaml
	Admission string
)
