//go:build unix

package agent

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newJournal(t *testing.T) *journal {
	j, err := openJournal(t.TempDir())
	must(t, err)
	t.Cleanup(j.close)
	return j
}

func orderOf(id string) delivery { return delivery{Command: events.Command{ID: id}} }

func TestACommandRefusedByAFullJournalStaysRefused(t *testing.T) {
	j := newJournal(t)
	for n := range maxPending {
		must(t, j.accept(orderOf(strconv.Itoa(n))))
	}
	if err := j.accept(orderOf("late")); !errors.Is(err, errJournalFull) {
		t.Fatalf("got %v", err)
	}
	must(t, j.accept(orderOf("late")))
	e, err := j.read("late")
	must(t, err)
	if result := e.result(); result == nil || result.Status != events.CommandRefused {
		t.Errorf("its second delivery finds %+v", result)
	}
}

func TestOnlyOldReportedAndExpiredCommandsAreForgotten(t *testing.T) {
	j, old := newJournal(t), time.Now().Add(-retention-time.Hour)
	for id, o := range map[string]delivery{
		"forgotten":  {Accepted: old, Reported: true},
		"recent":     {Accepted: time.Now(), Reported: true},
		"unreported": {Accepted: old},
		"unexpired":  {Accepted: old, Reported: true, Command: events.Command{Expires: time.Now().Add(time.Hour)}},
	} {
		e := entry{dir: j.dir + "/" + id}
		must(t, errors.Join(os.Mkdir(e.dir, 0o700), writeFile(e.path(commandFile), o)))
		_, err := j.pending()
		if err != nil || j.has(id) == (id == "forgotten") {
			t.Errorf("%s: remembered is %t, %v", id, j.has(id), err)
		}
	}
}

func TestEpochsAreComparedWithinOneLog(t *testing.T) {
	j := newJournal(t)
	permit := func(log string, epoch uint64) error {
		return j.permit(events.Command{
			Kind: events.CommandStage, Log: log, Epoch: epoch, Expires: time.Now().Add(time.Hour),
		}, log, &cluster.Node{})
	}
	must(t, permit("a", 9))
	must(t, permit("a", 9))
	if err := permit("a", 8); err == nil || !strings.Contains(err.Error(), "deposed") {
		t.Errorf("got %v", err)
	}
	must(t, permit("b", 1))
}

func TestAJournalOfFormat1StillReads(t *testing.T) {
	dir := t.TempDir()
	sample, err := txtar.ParseFile("testdata/journal-1.txtar")
	must(t, err)
	must(t, txtar.Write(sample, dir))
	j, err := openJournal(dir)
	must(t, err)
	defer j.close()
	pending, err := j.pending()
	must(t, err)
	var got []string
	for _, e := range pending {
		if _, result := e.state().Next("second", time.Now()); result != nil {
			got = append(got, e.Command.ID+" "+string(result.Status)+" in "+e.Rollout)
		} else {
			got = append(got, e.Command.ID+" is to run "+e.Command.Action)
		}
	}
	if want := []string{"ended failed in r", "rebooting succeeded in r", "waiting is to run patch"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := j.permit(events.Command{Log: "log", Epoch: 6}, "log", nil); err == nil || !strings.Contains(err.Error(), "epoch 7") {
		t.Errorf("a deposed leader's command gives %v", err)
	}
}
