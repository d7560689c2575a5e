package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/test/lab/controlplane"
)

// User is a name in the audit log. It is an alias, so it compares with audit.Entry.User.
type User = string

// The lab's users. All of them may do anything. Refit's own processes have only the chart's
// permissions, under its service accounts, and appear in [Lab.Audit] as RefitUser and AgentUser.
const (
	Admin            User = "admin"
	RefitUser        User = "refit" // the services and the CLI
	AgentUser        User = "refit-agent"
	KubectlUser      User = "kubectl"
	SimulatedKubelet User = "simulated-kubelet"
)

// Kubeconfig returns the kubeconfig of one of the lab's users.
func (l *Lab) Kubeconfig(user User) string {
	file, ok := l.kubeconfigs[user]
	if !ok {
		// An empty path would send a client to the default kubeconfig, and so to a real cluster.
		panic(fmt.Sprintf("the lab has no user %q; make one with NewUser", user))
	}
	return file
}

// NewUser returns the kubeconfig of a user who has no permissions until RBAC grants some to that name.
func (l *Lab) NewUser(name string) (kubeconfig string, err error) {
	if _, taken := l.kubeconfigs[name]; taken {
		return "", fmt.Errorf("making user %s: the lab uses that name itself; choose another", name)
	}
	return l.plane.WriteKubeconfig(name)
}

// KubectlPath is the real kubectl of the scenario's starting version.
func (l *Lab) KubectlPath() string { return l.releases[l.Scenario.Version].Path("kubectl") }

// Kubectl returns a kubectl command that acts on the lab as KubectlUser.
func (l *Lab) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, l.KubectlPath(), args...)
	cmd.Env = l.Environment(KubectlUser)
	return cmd
}

// Environment returns the complete environment for a program that is to act as user. Its HOME is
// in the lab, so that no default setting points at another cluster or at the real user's files.
func (l *Lab) Environment(user User) []string {
	return append(inherited("PATH", "TMPDIR", "GOCOVERDIR", "GORACE"),
		"HOME="+filepath.Join(l.Dir, "home"), "KUBECONFIG="+l.Kubeconfig(user))
}

func (l *Lab) connect(context.Context) (err error) {
	l.kubeconfigs = map[User]string{}
	for _, user := range []User{Admin, RefitUser, AgentUser, KubectlUser, SimulatedKubelet} {
		if l.kubeconfigs[user], err = l.plane.WriteKubeconfig(user, controlplane.Administrators); err != nil {
			return err
		}
	}
	l.Config, l.Client, err = l.clientFor(Admin)
	return err
}

func (l *Lab) clientFor(user User) (*rest.Config, kubernetes.Interface, error) {
	config, err := controlplane.LoadKubeconfig(l.Kubeconfig(user))
	if err != nil {
		return nil, nil, err
	}
	client, err := kubernetes.NewForConfig(config)
	return config, client, err
}

func inherited(names ...string) []string {
	var environment []string
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			environment = append(environment, name+"="+value)
		}
	}
	return environment
}
