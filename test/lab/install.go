package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/deploy"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab/pods"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Namespace holds Refit's service accounts, and the simulated pods that the agents' tokens are bound to.
const Namespace = "refit-system"

const accountPrefix = "system:serviceaccount:" + Namespace + ":"

// applyRBAC applies the chart's RBAC and admission policies, and gives each of Refit's programs the kubeconfig of its service account.
func (l *Lab) applyRBAC(ctx context.Context) error {
	if l.kubeconfigs[accountPrefix+Agents] != "" {
		return nil
	}
	var manifest bytes.Buffer
	var chart struct{ Release struct{ Namespace string } }
	chart.Release.Namespace = Namespace
	// Every version that the lab runs has admission policies.
	functions := template.FuncMap{"include": func(string, any) bool { return true }}
	err := template.Must(template.New("rights").Funcs(functions).Parse(deploy.RBAC+"\n---\n"+deploy.Admission)).Execute(&manifest, chart)
	if err = errors.Join(err, workload.EnsureNamespace(ctx, l.Client, Namespace)); err != nil {
		return err
	}
	apply := l.Kubectl(ctx, "apply", "--kubeconfig", l.Kubeconfig(Admin), "--server-side", "--validate=false", "-f", "-")
	apply.Stdin = &manifest
	if out, err := apply.CombinedOutput(); err != nil {
		return fmt.Errorf("applying the chart's RBAC: %w\n%s", err, out)
	}
	return l.writeAccounts()
}

func (l *Lab) writeAccounts() (err error) {
	for _, program := range []string{Skew, Drain, Orchestrator, Agents, "refit-credentials"} {
		if l.kubeconfigs[accountPrefix+program], err = l.plane.WriteKubeconfig(accountPrefix + program); err != nil {
			return err
		}
	}
	return nil
}

// KubeletKubeconfig writes a kubeconfig that authenticates as a node's kubelet.
func (l *Lab) KubeletKubeconfig(node string) (string, error) {
	return l.plane.WriteKubeconfig("system:node:"+node, "system:nodes")
}

// actingAs maps Refit's service accounts to the user names that the lab's records use.
func actingAs(user User) User {
	switch program, ours := strings.CutPrefix(user, accountPrefix); {
	case !ours:
		return user
	case program == Agents:
		return AgentUser
	}
	return RefitUser
}

func (l *Lab) placeAgentPods(ctx context.Context) error {
	agents := workload.Workload{Kind: workload.DaemonSet, Namespace: Namespace, Name: Agents}
	agents.EditPod = func(pod *corev1.PodTemplateSpec) {
		pod.Spec.ServiceAccountName, pod.Spec.Tolerations = kube.AgentAccount, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	err := workload.Create(ctx, l.Client, agents)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// AgentToken returns a token that is bound to the agent's pod on a node, as a kubelet would project it.
func (l *Lab) AgentToken(ctx context.Context, node, audience string) (token string, err error) {
	err = workload.Await(ctx, "the agent's pod on "+node, func(ctx context.Context) error {
		list, err := l.Client.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{
			FieldSelector: "status.phase=Running,spec.nodeName=" + node,
		})
		if err != nil || len(list.Items) == 0 {
			return errors.Join(err, errors.New("none runs"))
		}
		token, err = pods.Token(ctx, l.Client, &list.Items[0], audience)
		return err
	})
	return token, err
}

// AgentCredentials returns the credentials folder of a node's agent.
func (l *Lab) AgentCredentials(node string) string {
	return filepath.Join(l.Dir, "agents", node, "credentials")
}

func (l *Lab) writeAgentCredentials(ctx context.Context, node string) error {
	token, err := l.AgentToken(ctx, node, kube.TokenAudience)
	if err != nil {
		return err
	}
	dir := l.AgentCredentials(node)
	return errors.Join(l.NATS.credentials[auth.Agent].Save(dir), os.WriteFile(filepath.Join(dir, "token"), []byte(token), 0o600))
}
