package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

// There is one control-plane node, so each component's reported version is that of its only instance.
func TestNoVersionIsReportedBeforeItRuns(t *testing.T) {
	etcd := map[string]string{"1.30.3": "3.5.12", "1.31.4": "3.5.26"}
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.30.3", Installable: []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"}, Etcd: etcd, Timings: labtest.Quick,
		Nodes: []scenario.Group{{Role: scenario.ControlPlane, Count: 1}, {Count: 1}},
	})
	metrics := installWithMetrics(c)
	announce := func(node, component string) *host.Gate {
		return holdFault(c, node, host.Fault{Op: host.UpgradeControlPlane, Kind: host.Announce, Component: component})
	}
	from := "1.30.3"
	for _, hop := range []struct{ to, component, runs string }{
		{"1.31.4", host.Etcd, etcd["1.30.3"]},
		{"1.32.3", host.APIServer, "1.31.4"},
		{"1.33.4", host.ControllerManager, "1.32.3"},
	} {
		announced := announce("cp-1", hop.component)
		run := upgradeTo(c, hop.to).Says(hop.component + " to run")
		wantReported(c, metrics, from, hop.to, hop.component, hop.runs, events.Progressing)
		announced.Release()
		run.Exits(0)
		wantReported(c, metrics, hop.to, hop.to, host.Kubelet, hop.to, events.Available)
		report, _ := postmortem(c)
		wantWentWrong(c, report,
			`cp-1: VersionNotRunning.*`+hop.component+` to run.*\(it runs `+hop.runs+`(-0)?\).*the cluster's version as `+from)
		from = hop.to
	}

	scheduler, proxy := announce("cp-1", host.Scheduler), announce("w-1", host.KubeProxy)
	c.Must(c.Host("w-1").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.Fail, Times: 1}))
	run := upgradeTo(c, "1.34.3").Says(host.Scheduler + " to run")
	wantReported(c, metrics, from, "1.34.3", host.Scheduler, from, events.Progressing)
	scheduler.Release()

	run.Exits(1, "w-1: failed")
	wantReported(c, metrics, from, "1.34.3", host.Kubelet, from, events.Degraded)

	installed := holdFault(c, "w-1", host.Fault{Op: host.UpgradeKubelet, Kind: host.Late})
	run = c.Refit("retry", "w-1", "--follow").Says("kubelet to run 1.34.3")
	wantReported(c, metrics, from, "1.34.3", host.Kubelet, from, events.Progressing)
	installed.Release()

	run.Says("still short of 1.34.3: kube-proxy")
	wantReported(c, metrics, from, "1.34.3", host.KubeProxy, from, events.Progressing)
	proxy.Release()
	run.Exits(0)
	wantReported(c, metrics, "1.34.3", "1.34.3", host.KubeProxy, "1.34.3", events.Available)
	report, _ := postmortem(c)
	wantWentWrong(c, report, `w-1: NodeFailed.*upgrade-kubelet 1.34.3.*the cluster's version as `+from)
}

// installWithMetrics installs Refit, and returns the URL of the skew service's metrics.
func installWithMetrics(c *labtest.Cluster) string {
	port, err := process.FreePort()
	c.Must(err)
	c.InstallWith(lab.Options{Args: map[string][]string{lab.Skew: {"--http", process.Loopback(port)}}})
	return "http://" + process.Loopback(port) + "/metrics"
}

func scrape(c *labtest.Cluster, url string) string {
	response, err := http.Get(url)
	c.Must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	c.Must(err)
	return string(text)
}

// wantReported waits for a condition to be true. It then checks which version the status, the metrics and the
// log's latest event report for the cluster, and for one of its components.
func wantReported(c *labtest.Cluster, metrics, current, desired, component, runs, condition string) {
	c.T.Helper()
	holds := func(s events.ClusterStatus) bool {
		return slices.ContainsFunc(s.Conditions, func(k events.Condition) bool { return k.Type == condition && k.Status == events.True })
	}
	var exposed string
	var claims map[string]events.ClusterStatus
	c.Await(condition+" to be True", func() error {
		logged := labtest.Logged[*events.VersionsChanged](c, "")
		claims = map[string]events.ClusterStatus{"the log": logged[len(logged)-1].ClusterStatus, "refit status": clusterStatus(c)}
		for source, s := range claims {
			if !holds(s) {
				return fmt.Errorf("%s has %+v", source, s.Conditions)
			}
		}
		if exposed = scrape(c, metrics); !strings.Contains(exposed, `status="True",type="`+condition) {
			return errors.New("the metrics do not say so")
		}
		return nil
	})
	for _, want := range []string{
		fmt.Sprintf(`component="cluster",current=%q,desired=%q`, current, desired), fmt.Sprintf(`component=%q,current=%q`, component, runs),
	} {
		if !strings.Contains(exposed, "refit_version_info{"+want) {
			c.T.Errorf("the metrics lack %s:\n%s", want,
				strings.Join(regexp.MustCompile(`refit_version_info{.*`).FindAllString(exposed, -1), "\n"))
		}
	}
	for source, s := range claims {
		at := slices.IndexFunc(s.Components, func(v events.ComponentVersions) bool { return v.Name == component })
		if s.Current != current || s.Desired != desired || at < 0 || s.Components[at].Current != runs {
			c.T.Errorf("%s says %s, desired %s, with %+v; want %s, desired %s, with %s at %s", source,
				s.Current, s.Desired, s.Components, current, desired, component, runs)
		}
	}
}

func TestACommandThatExitsZeroAndChangesNothingIsNotBelieved(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1}, scenario.Group{Names: []string{"w-2"}, Kubelet: oldKubelet})
	metrics := installWithMetrics(c)
	c.Must(c.Host("w-2").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.NoEffect}))
	upgradeTo(c, labtest.Version, "--verify-timeout", "2s").Exits(1, "kubelet to run 1.34.3 (it runs 1.33.4)")
	wantReported(c, metrics, oldKubelet, labtest.Version, host.Kubelet, oldKubelet, events.Degraded)
	c.Refit("abort", "--follow").Exits(0, "refit release w-2")
	wantReported(c, metrics, oldKubelet, labtest.Version, host.Kubelet, oldKubelet, events.Degraded)
	c.WantCordoned("w-2")
	if history := clusterStatus(c).History; len(history) != 1 || history[0].State != "Partial" || history[0].Outcome != events.Failed {
		t.Errorf("the history is %+v", history)
	}
}
