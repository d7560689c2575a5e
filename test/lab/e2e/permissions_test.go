package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// attempt makes one request as a role, and changes nothing.
type attempt struct {
	name string
	try  func(kubernetes.Interface) error
}

// permissionsTable returns the cells of the table of permissions in docs/security.md, with its heading first.
func permissionsTable(c *labtest.Cluster) (rows [][]string) {
	text, err := os.ReadFile("../../../docs/security.md")
	c.Must(err)
	_, rest, _ := strings.Cut(string(text), "\n| May ")
	table, _, _ := strings.Cut("| May "+rest, "\n\n")
	for line := range strings.Lines(table) {
		cells := strings.Split(line, "|")
		for at := range cells {
			cells[at] = strings.TrimSpace(cells[at])
		}
		if cells[1] != "---" {
			rows = append(rows, cells[1:len(cells)-1])
		}
	}
	return rows
}

func attempts(c *labtest.Cluster) map[string][]attempt {
	ctx, dry := c.T.Context(), []string{metav1.DryRunAll}
	// Each request is "verb resource[.group][/subresource] [namespace [name]]".
	may := func(requests ...string) (all []attempt) {
		for _, request := range requests {
			words := append(strings.Fields(request), "", "")
			r := &authorizationv1.ResourceAttributes{Verb: words[0], Namespace: words[2], Name: words[3]}
			r.Resource, r.Subresource, _ = strings.Cut(words[1], "/")
			r.Resource, r.Group, _ = strings.Cut(r.Resource, ".")
			all = append(all, attempt{request, func(as kubernetes.Interface) error {
				review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: r}}
				answer, err := as.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
				if err == nil && !answer.Status.Allowed {
					return apierrors.NewForbidden(authorizationv1.Resource(r.Resource), r.Name, nil)
				}
				return err
			}})
		}
		return all
	}
	node := func(patches ...string) (all []attempt) {
		for _, patch := range patches {
			all = append(all, attempt{patch, func(as kubernetes.Interface) error {
				_, err := as.CoreV1().Nodes().Patch(ctx, "w-2", types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dry})
				return err
			}})
		}
		return all
	}
	deployment := func(name string, patches ...string) (all []attempt) {
		for _, patch := range patches {
			all = append(all, attempt{name + " " + patch, func(as kubernetes.Interface) error {
				options := metav1.PatchOptions{DryRun: dry}
				_, err := as.AppsV1().Deployments("shop").Patch(ctx, name, types.StrategicMergePatchType, []byte(patch), options)
				return err
			}})
		}
		return all
	}
	lease := func(name string) []attempt {
		return []attempt{{"create Lease " + name, func(as kubernetes.Interface) error {
			lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
			_, err := as.CoordinationV1().Leases(metav1.NamespaceSystem).Create(ctx, lease, metav1.CreateOptions{DryRun: dry})
			return err
		}}}
	}
	request := func(name string) []attempt {
		return []attempt{{"delete CertificateSigningRequest " + name, func(as kubernetes.Interface) error {
			return as.CertificatesV1().CertificateSigningRequests().Delete(ctx, name, metav1.DeleteOptions{DryRun: dry})
		}}}
	}
	const (
		record   = `"metadata":{"labels":{"refit.dev/surged-by":"r","refit.dev/surged-from":"1"}}`
		noRecord = `"metadata":{"labels":{"refit.dev/surged-by":null,"refit.dev/surged-from":null}}`
		image    = `"template":{"spec":{"containers":[{"name":"extra","image":"other"}]}}`
		theirs   = `{"key":"dedicated","effect":"NoSchedule"}`
	)
	return map[string][]attempt{
		"Read Nodes":                           may("list nodes", "watch nodes"),
		"List the Pods in Refit's namespace":   may("list pods refit-system"),
		"Read every Pod":                       may("list pods", "watch pods shop", "get pods shop web"),
		"Read workloads, PDBs and volumes":     may("list deployments.apps", "list poddisruptionbudgets.policy", "list persistentvolumes"),
		"Read the nodes' Leases":               may("watch leases.coordination.k8s.io kube-node-lease"),
		"Review tokens":                        may("create tokenreviews.authentication.k8s.io"),
		"Evict and delete Pods":                may("create pods/eviction shop", "delete pods shop"),
		"Create Events in `default`":           may("create events default"),
		"Read the Secret `refit-operator`":     may("get secrets refit-system refit-operator"),
		"Read the Secret `refit-viewer`":       may("get secrets refit-system refit-viewer"),
		"Forward a port of a NATS pod":         may("create pods/portforward refit-system refit-nats-0"),
		"Create a CertificateSigningRequest":   may("create certificatesigningrequests.certificates.k8s.io"),
		"Delete one that proves a user's name": request("identity"),
		"Delete any other, or approve one": append(request("kubelet"),
			may("update certificatesigningrequests.certificates.k8s.io/approval")...),
		"Write the ConfigMap of paused pools": may("patch configmaps kube-system refit-pools"),
		"Write the Lease `kube-system/refit`": append(lease("refit"), may("update leases.coordination.k8s.io kube-system refit")...),
		"Write any other Lease or ConfigMap": append(lease("other"),
			may("patch configmaps kube-system kubeadm-config", "create configmaps kube-system")...),
		"Read any other Secret": may("list secrets refit-system",
			"get secrets refit-system refit-keyring", "get secrets shop db"),
		"Create, change or enter a Pod": may("create pods refit-system", "patch pods shop",
			"create pods/exec refit-system", "get nodes/proxy"),
		"Forward a port of any other pod": may("create pods/portforward refit-system refit-agent-x", "create pods/portforward shop"),
		"Change RBAC or the admission policies": may("create rolebindings.rbac.authorization.k8s.io refit-system",
			"delete validatingadmissionpolicies.admissionregistration.k8s.io"),
		"Add one replica to a Deployment, and take it back": slices.Concat(
			deployment("web", `{`+record+`,"spec":{"replicas":2}}`),
			deployment("surged", `{`+noRecord+`,"spec":{"replicas":1}}`),
			deployment("overridden", `{`+noRecord+`}`),
		),
		"Change anything else in a Deployment": slices.Concat(
			deployment("web", `{"spec":{`+image+`}}`, `{`+record+`,"spec":{"replicas":2,`+image+`}}`, `{"spec":{"replicas":0}}`,
				`{"spec":{"replicas":2}}`, `{`+record+`,"spec":{"replicas":9}}`, `{"spec":{"paused":true}}`,
				`{"metadata":{"labels":{"team":"x"}}}`,
				`{"metadata":{"labels":null}}`, `{"metadata":{"annotations":{"a":"b"}}}`, `{"metadata":{"finalizers":["a.example/b"]}}`),
			deployment("surged", `{`+noRecord+`}`, `{"spec":{"replicas":3}}`),
			may("patch deployments.apps/scale shop", "patch daemonsets.apps shop"),
		),
		"Cordon a Node, and set Refit's taint and annotations": node(
			`{"spec":{"unschedulable":true}}`,
			`{"spec":{"taints":[`+theirs+`,{"key":"`+cluster.UpcomingTaint+`","effect":"PreferNoSchedule"}]}}`,
			`{"metadata":{"annotations":{"`+cluster.OwnershipAnnotation+`":"{}","`+cluster.ScaleDownAnnotation+`":"true"}}}`,
			`{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`,
		),
		"Change anything else in a Node": append(node(
			`{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}}}`, `{"metadata":{"annotations":{"a":"b"}}}`,
			`{"spec":{"taints":null}}`, `{"spec":{"taints":[`+theirs+`,{"key":"`+cluster.UpcomingTaint+`","effect":"NoExecute"}]}}`,
			`{"spec":{"podCIDR":"192.0.2.0/24"}}`,
			`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Namespace","name":"a","uid":"a"}]}}`,
		), may("patch nodes/status", "delete nodes")...),
	}
}

func TestEachRoleHasThePermissionsThatTheDocsState(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	c.Must(workload.EnsureNamespace(t.Context(), c.Client, lab.Namespace))
	flags := []string{"--set-json", `operators=[{"kind":"User","name":"operator"}],viewers=[{"kind":"User","name":"viewer"}]`}
	for _, file := range []string{"rbac", "admission", "people"} {
		flags = append(flags, "--show-only", "templates/"+file+".yaml")
	}
	c.Apply(c.Helm("template", flags...).Exits(0).Stdout())
	c.Run(workload.Workload{Namespace: "shop", Name: "web"})
	leaveSurged(c, "surged")
	leaveSurged(c, "overridden")
	c.RunKubectl("scale", "-n", "shop", "deployment/overridden", "--replicas=3").Exits(0)
	c.RunKubectl("taint", "node", "w-2", "dedicated:NoSchedule").Exits(0)
	for name, signer := range map[string]string{"identity": "refit.dev/author", "kubelet": certificatesv1.KubeletServingSignerName} {
		createRequest(c, name, signer)
	}

	rows, all := permissionsTable(c), attempts(c)
	if len(rows)-1 != len(all) {
		t.Errorf("the table has %d rows, and %d are tried", len(rows)-1, len(all))
	}
	for column, role := range rows[0][1:] {
		config := rest.CopyConfig(c.Config)
		if config.Impersonate.UserName = role; role != "operator" && role != "viewer" {
			config.Impersonate.UserName = "system:serviceaccount:" + lab.Namespace + ":refit-" + role
		}
		as, err := kubernetes.NewForConfig(config)
		c.Must(err)
		// The API server takes a moment to load new roles and policies.
		c.Await("the rights of "+role+" to be those in the table", func() (wrong error) {
			for _, row := range rows[1:] {
				if all[row[0]] == nil {
					t.Fatalf("nothing tries the row %q", row[0])
				}
				for _, a := range all[row[0]] {
					if err, stated := a.try(as), row[column+1] == "yes"; (stated && err != nil) ||
						(!stated && !apierrors.IsForbidden(err)) {
						wrong = errors.Join(wrong, fmt.Errorf("%s: %s: got %w", row[0], a.name, cmp.Or(err, errors.New("no refusal"))))
					}
				}
			}
			return wrong
		})
	}

	path, err := c.KubeletKubeconfig("w-1")
	c.Must(err)
	config, err := controlplane.LoadKubeconfig(path)
	c.Must(err)
	kubelet, err := kubernetes.NewForConfig(config)
	c.Must(err)
	for selector, allowed := range map[string]bool{"spec.nodeName=w-1": true, "spec.nodeName=w-2": false, "": false} {
		if _, err := kubelet.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: selector}); (err == nil) != allowed {
			t.Errorf("with the credentials of the kubelet of w-1, listing the Pods with %q gave %v", selector, err)
		}
	}
}

func createRequest(c *labtest.Cluster, name, signer string) {
	_, key, err := ed25519.GenerateKey(nil)
	c.Must(err)
	text, err := cert.MakeCSR(key, &pkix.Name{CommonName: name}, nil, nil)
	c.Must(err)
	requests := c.Client.CertificatesV1().CertificateSigningRequests()
	_, err = requests.Create(c.T.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, SignerName: signer, Usages: []certificatesv1.KeyUsage{"signing"},
		},
	}, metav1.CreateOptions{})
	c.Must(err)
	c.T.Cleanup(func() { _ = requests.Delete(context.Background(), name, metav1.DeleteOptions{}) })
}

// Without an admission policy to restrict it, permission to patch Deployments amounts to root on the cluster.
func TestWithoutAdmissionPoliciesOnlyALeftSurgeMayBePatched(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1})
	c.Run(workload.Workload{Namespace: "shop", Name: "web"})
	leaveSurged(c, "surged")
	// Helm reads the version from the cluster, and the lab runs none below 1.30. So this copy of the chart raises the threshold.
	chart := c.T.TempDir()
	c.Must(os.CopyFS(chart, os.DirFS("../../../deploy/chart")))
	helpers := filepath.Join(chart, "templates", "_helpers.tpl")
	text, err := os.ReadFile(helpers)
	c.Must(errors.Join(err, os.WriteFile(helpers, bytes.ReplaceAll(text, []byte(">=1.30.0"), []byte(">=2.0.0")), 0o600)))
	helm, err := c.Lab.Helm(t.Context(), "template", "refit", chart, "--namespace", lab.Namespace, "--dry-run=server", "--take-ownership")
	c.Must(err)

	const everywhere = "kind: ClusterRole, name: refit-surge}"
	for _, run := range []*labtest.Run{
		c.Launch(helm).Exits(0, `resourceNames: ["surged"], verbs: [patch]`), c.Helm("template", "--kube-version", "1.29.9").Exits(0),
	} {
		for _, text := range []string{everywhere, `["web"]`, "kind: ValidatingAdmissionPolicy"} {
			if strings.Contains(run.Stdout(), text) {
				t.Errorf("%s has %s", run, text)
			}
		}
	}
	c.Helm("template", "--kube-version", "1.29.9", "--set", "services.patchDeployments=true").Exits(0, everywhere)
}

// leaveSurged creates a Deployment in the state that a run leaves if it is killed during a surge.
func leaveSurged(c *labtest.Cluster, name string) {
	c.Run(workload.Workload{Namespace: "shop", Name: name})
	const surge = `{"metadata":{"labels":{"refit.dev/surged-by":"r","refit.dev/surged-from":"1"}},"spec":{"replicas":2}}`
	c.RunKubectl("patch", "-n", "shop", "deployment", name, "--patch", surge).Exits(0)
}
