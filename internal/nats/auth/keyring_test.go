package auth_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folders(t *testing.T, dir string) map[auth.Role]map[string][]byte {
	t.Helper()
	all := map[auth.Role]map[string][]byte{}
	for _, role := range auth.Roles {
		c, err := auth.Load(filepath.Join(dir, string(role)))
		check(t, err)
		all[role] = c.Files
	}
	return all
}

func TestEachServiceHoldsOnlyItsOwnSecrets(t *testing.T) {
	dir := t.TempDir()
	check(t, auth.CompleteFolders(dir))
	all, passwords := folders(t, dir), map[string]bool{}
	for role, want := range map[auth.Role][]string{
		auth.Skew:         {"ca.crt", "issuer", "password", "server-name", "user"},
		auth.Drain:        {"ca.crt", "password", "server-name", "user"},
		auth.Orchestrator: {"ca.crt", "password", "server-name", "signing.key", "user"},
	} {
		if got := slices.Sorted(maps.Keys(all[role])); !slices.Equal(got, want) {
			t.Errorf("%s holds %v, want %v", role, got, want)
		}
		passwords[string(all[role]["password"])] = true
	}
	if len(passwords) != 3 || all[auth.Server]["services.password"] != nil {
		t.Error("the services share a password")
	}
}

func TestFoldersWithOneRoleForTheServicesGainOneForEach(t *testing.T) {
	old, err := auth.Generate()
	check(t, err)
	dir := t.TempDir()
	for _, role := range []auth.Role{auth.Skew, auth.Drain, auth.Orchestrator} {
		delete(old[auth.Server].Files, string(role)+".password")
		delete(old, role)
	}
	for role, c := range old {
		if role != auth.Server { // as for a NATS server of the user's own
			c.Files["ca.crt"] = []byte("their authority")
			delete(c.Files, "server-name")
		}
		check(t, c.Save(filepath.Join(dir, string(role))))
	}
	check(t, auth.CompleteFolders(dir))
	all := folders(t, dir)
	for _, role := range []auth.Role{auth.Agent, auth.Operator, auth.Viewer, auth.Server} {
		for name, text := range old[role].Files {
			if string(all[role][name]) != string(text) {
				t.Errorf("%s/%s was changed", role, name)
			}
		}
	}
	for name, pair := range map[string][2][]byte{
		"password":    {all[auth.Drain]["password"], all[auth.Server]["drain.password"]},
		"issuer":      {all[auth.Skew]["issuer"], old[auth.Server].Files["issuer"]},
		"signing key": {all[auth.Orchestrator]["signing.key"], old[auth.Services].Files["signing.key"]},
		"authority":   {all[auth.Skew]["ca.crt"], []byte("their authority")},
	} {
		if len(pair[0]) == 0 || string(pair[0]) != string(pair[1]) {
			t.Errorf("the new folders have the wrong %s", name)
		}
	}
	if all[auth.Skew]["server-name"] != nil {
		t.Error("a new folder expects the name of Refit's own server")
	}
	if check(t, auth.CompleteFolders(dir)); !reflect.DeepEqual(folders(t, dir), all) {
		t.Error("a second run changed the folders")
	}
}

func TestAProgramLearnsThatItsCredentialsWereReplaced(t *testing.T) {
	dir := t.TempDir()
	check(t, auth.CompleteFolders(dir))
	c, err := auth.Load(filepath.Join(dir, "drain"))
	check(t, err)
	ctx := c.UntilReplaced(t.Context())
	check(t, os.WriteFile(filepath.Join(c.Source, "password"), []byte("another"), 0o600))
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), auth.ErrReplaced) {
		t.Errorf("the context ended with %v", context.Cause(ctx))
	}
}
