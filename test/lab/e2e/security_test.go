package e2e

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func TestAnAgentIsWhoItsTokenSays(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2}).Install()
	dial := func(claimed, token string) (*nats.Conn, error) {
		credentials, err := auth.Load(c.NATS.Credentials(auth.Agent))
		c.Must(err)
		dir := filepath.Join(t.TempDir(), "agent")
		c.Must(errors.Join(credentials.Save(dir), os.WriteFile(filepath.Join(dir, "token"), []byte(token), 0o600)))
		credentials, err = auth.Load(dir)
		c.Must(err)
		options, err := credentials.AgentLogin(claimed).Options()
		c.Must(err)
		return nats.Connect(c.NATS.URL(), append(options, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	}
	token := func(audience string) string {
		text, err := c.AgentToken(t.Context(), "w-1", audience)
		c.Must(err)
		return text
	}
	unbound := func(account string) string {
		return c.RunKubectl("create", "token", "-n", lab.Namespace, account, "--audience", "refit").Exits(0).Stdout()
	}
	for name, text := range map[string]string{
		"for another audience": token("vault"), "bound to no pod": unbound("refit-agent"), "of another account": unbound("default"),
	} {
		if _, err := dial("w-1", text); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("with a token %s, connecting gave %v", name, err)
		}
	}

	nc, err := dial("w-2", token("refit"))
	c.Must(err)
	defer nc.Close()
	c.Must(errors.Join(nc.Publish("refit.status.w-2.kubelet", nil), nc.Flush()))
	if !errors.Is(nc.LastError(), nats.ErrPermissionViolation) {
		t.Errorf("the agent of w-1 spoke for w-2, and got %v", nc.LastError())
	}
}

func TestAnAgentRunsOnlyFreshSignedCommands(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	c.Refit("maintain", "w-1", "--reboot").Exits(0)
	nc, err := c.NATS.Dial(auth.Services)
	c.Must(err)
	defer nc.Close()
	b, err := conn.Open(t.Context(), nc)
	c.Must(err)
	stream, err := b.JS.Stream(t.Context(), events.StreamLog)
	c.Must(err)
	reboot, err := stream.GetLastMsgForSubject(t.Context(), "refit.command.w-1.reboot")
	c.Must(err)
	c.Must(nc.PublishMsg(&nats.Msg{Subject: reboot.Subject, Header: reboot.Header, Data: reboot.Data}))

	// A stage command needs no ownership annotation, so only the check under test can stop it.
	stage := func(version string, life time.Duration) string {
		cmd := &events.Command{
			ID: events.NewID(), Kind: events.CommandStage, Version: version, Log: b.ID(), Epoch: math.MaxInt32,
			NodeUID: string(c.Node("w-1").UID), Expires: time.Now().Add(life),
		}
		e := events.New("test", cmd)
		e.Node = "w-1"
		c.Must(b.Publish(t.Context(), e))
		return cmd.ID
	}
	unsigned := stage(labtest.Version, time.Hour)
	credentials, err := auth.Load(c.NATS.Credentials(auth.Services))
	c.Must(err)
	b.SigningKey, err = credentials.SigningKey()
	c.Must(err)
	expired, shell, good := stage(labtest.Version, -time.Second), stage("1.34.3;reboot", time.Hour), stage(labtest.Version, time.Hour)

	results := map[string]*events.CommandResult{}
	c.Await("the last command's result", func() error {
		err := b.Replay(t.Context(), events.Query{Stream: events.StreamResults}, func(e events.Event) error {
			if result, ok := e.Data.(*events.CommandResult); ok {
				results[result.Command] = result
			}
			return nil
		})
		if results[good] == nil || results[expired] == nil || results[shell] == nil {
			return errors.Join(err, errors.New("there is none"))
		}
		return err
	})
	if results[unsigned] != nil || !strings.Contains(c.Process(lab.Agent("w-1")).LogTail(20), "did not sign") {
		t.Errorf("an unsigned command ended as %+v", results[unsigned])
	}
	if results[expired].Status != events.CommandRefused || results[shell].Status != events.CommandRefused ||
		results[good].Status != events.CommandSucceeded {
		t.Errorf("expired: %+v\nwith shell characters: %+v\ngood: %+v", results[expired], results[shell], results[good])
	}
	wantWork(c, "w-1", host.Stage, 1)
	wantWork(c, "w-1", host.Reboot, 1)
}

func TestAViewerReadsAndAsksForNothing(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	viewer := []string{"--credentials", c.NATS.Credentials(auth.Viewer)}
	upgradeTo(c, labtest.Version, viewer...).Exits(1, "you may only view")
	c.Refit(append(viewer, "drain", "w-1", "--ignore-daemonsets")...).Exits(1, "you may only view")
	c.Refit("status", "--credentials", "").Exits(1, "--credentials")
	c.WantUntouched()

	upgradeTo(c, labtest.Version).Exits(0)
	c.Refit(append(viewer, "status")...).Exits(0, "Version 1.34.3")
	c.Refit(append(viewer, "events")...).Exits(0, "upgrade requested by "+lab.RefitUser+" (")
	c.Refit(append(viewer, "export")...).Exits(0, `"end":true`)
}

func TestTheLogNamesTheUserThatTheAPIServerAuthenticated(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	withCertificate, err := c.NewUser("ann")
	c.Must(err)
	withoutRights, err := c.NewUser("bob")
	c.Must(err)
	c.Apply(`{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ci", "namespace": "default"}}`)
	c.RunKubectl("create", "clusterrole", "author", "--verb=create", "--resource=certificatesigningrequests").Exits(0)
	c.RunKubectl("create", "clusterrolebinding", "author", "--clusterrole=author", "--user=ann", "--serviceaccount=default:ci").Exits(0)
	config, err := clientcmd.LoadFromFile(withoutRights)
	c.Must(err)
	for name := range config.AuthInfos {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: strings.TrimSpace(c.RunKubectl("create", "token", "ci").Exits(0).Stdout())}
	}
	withToken := filepath.Join(t.TempDir(), "kubeconfig")
	c.Must(clientcmd.WriteToFile(*config, withToken))

	users := map[string]string{
		withCertificate: "ann (", withToken: "system:serviceaccount:default:ci (", withoutRights: "unverified: bob (",
	}
	for kubeconfig, want := range users {
		c.Await("a pause by "+want, func() error { // a new binding takes a moment
			pause := c.Refit("pause", "--pool", "gpu", "-l", "gpu=true", "--kubeconfig", kubeconfig).Exits(0)
			pools := labtest.JSON[struct{ Pools []events.Pool }](c.Refit("status", "-o", "json").Exits(0)).Pools
			if !strings.HasPrefix(pools[0].User, want) {
				return errors.New("it is by " + pools[0].User + "\n" + pause.Output())
			}
			return nil
		})
	}
	if left := c.RunKubectl("get", "certificatesigningrequests", "-o", "name").Exits(0).Stdout(); strings.Contains(left, "refit-") {
		t.Errorf("these are left: %s", left)
	}
}
