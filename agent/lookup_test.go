//go:build unix

package agent

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/natstest"
)

func TestAnAgentLooksOnceForEachQuestionAndAnswersMeanwhile(t *testing.T) {
	release, looked := make(chan struct{}), 0
	l := &lookups{all: map[conn.Question]*lookup{}, find: func(int) cluster.Offer {
		<-release
		looked++
		return cluster.Offer{Versions: []string{"1.34." + strconv.Itoa(looked)}}
	}}
	first, second := conn.Question{ID: "first", Minor: 34}, conn.Question{ID: "second", Minor: 34}
	if answer := l.answer(first); answer.Offer != nil {
		t.Errorf("got %+v before the search had ended", answer.Offer)
	}
	close(release)
	for at, q := range []conn.Question{first, first, second} {
		<-l.start(q).done
		if got, want := l.answer(q).Offer.Versions[0], []string{"1.34.1", "1.34.1", "1.34.2"}[at]; got != want {
			t.Errorf("question %d: got %s, want %s", at+1, got, want)
		}
	}
}

// No test's job may reach this machine, so the refusal of the real job is what shows that it ran.
func TestAQuestionRunsTheDriversJobAndBringsBackItsCause(t *testing.T) {
	ctx := natstest.Context(t)
	b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
	must(t, err)
	d := simulated(t, "driver: kubeadm\nkubeadm: {install: apt}\nenv: {HTTPS_PROXY: 'http://proxy.example'}")
	a := &agent{Options: Options{StateDir: t.TempDir(), Driver: d}}
	self, err := os.Executable()
	must(t, err)
	must(t, os.Mkdir(a.StateDir+"/bin", 0o700))
	must(t, os.Symlink(self, hostCopy(a.StateDir)))
	must(t, host.Write(d.host.Path("/usr/bin/systemd-run"), 0o755, "#!/bin/sh\n"+startsIt))
	_, err = b.Conn.Subscribe(conn.PingSubject("w-1"), a.answerPings(ctx))
	must(t, err)

	if offer := b.Offer(ctx, "w-1", conn.Question{ID: "q", Minor: 34}, time.Minute); offer.Error != (host.Host{}).Check().Error() {
		t.Errorf("got %+v", offer)
	}
	if left, err := os.ReadDir(a.StateDir + "/lookups"); err != nil || len(left) > 0 {
		t.Errorf("the search left %v, %v", left, err)
	}
	hostile, err := json.Marshal(conn.Question{ID: "q", Minor: -1})
	must(t, err)
	for _, request := range [][]byte{nil, []byte("{"), hostile} {
		if reply, err := b.Conn.RequestWithContext(ctx, conn.PingSubject("w-1"), request); err != nil || len(reply.Data) > 0 {
			t.Errorf("%q is not answered as a ping: %v", request, err)
		}
	}
	if env := d.lookup("/state", 34).Env; !d.Shape().FindsVersions || !slices.Contains(env, "https_proxy=http://proxy.example") {
		t.Errorf("the search has the variables %q", env)
	}
}
