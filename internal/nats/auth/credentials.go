// Package auth decides who may publish and subscribe to what on NATS. It holds the roles and their credentials,
// the authentication of agents and users, and the keys that sign commands. docs/security.md is the manual.
package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Role is a set of permissions on NATS. Its name is that of its NATS user, and of its folder of credentials.
type Role string

// The roles. Server is no user: it is the NATS server's own folder.
const (
	Server       Role = "server"
	Skew         Role = "skew"
	Drain        Role = "drain"
	Orchestrator Role = "orchestrator"
	Agent        Role = "agent"
	Operator     Role = "operator"
	Viewer       Role = "viewer"
	// Services has the permissions and keys of all three services. A server admits it only if it has a password for it,
	// and neither the chart nor refit-nats init makes one.
	Services Role = "services"
)

// Roles are those of an installation. The server's come last, so whoever finds them written finds them all.
var Roles = []Role{Skew, Drain, Orchestrator, Agent, Operator, Viewer, Server}

func (r Role) IsService() bool { return r == Skew || r == Drain || r == Orchestrator || r == Services }

// The files of a folder of credentials, which are also the keys of its Secret.
const (
	fileCA = "ca.crt"
	// fileServerName is the name in the server's certificate, if that is not the host in its URL.
	fileServerName = "server-name"
	fileUser       = "user"
	filePassword   = "password"
	fileCert       = "tls.crt"
	fileKey        = "tls.key"
	// fileIssuer is the secret from which the keys that admit agents derive.
	fileIssuer      = "issuer"
	fileSigningKey  = "signing.key"
	fileSigningCert = "signing.crt"
	// fileToken is the agent's projected service-account token, which the kubelet renews.
	fileToken = "token"
)

// servicesInbox keeps answers to the services apart from those that operators and viewers may read.
const servicesInbox = "_SERVICES"

// Credentials are one role's files.
type Credentials struct {
	// Source says where they came from, for errors.
	Source string
	Files  map[string][]byte
}

func Load(dir string) (*Credentials, error) {
	c := &Credentials{Source: dir, Files: map[string][]byte{}}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		// A mounted Secret also has links to folders.
		if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() && err == nil {
			c.Files[entry.Name()], err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading the credentials (check --credentials): %w", err)
	}
	return c, nil
}

// Save writes the credentials to a folder that must not exist yet.
func (c *Credentials) Save(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and credentials are never overwritten: name a new folder", dir)
	}
	for name, text := range c.Files {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), text, 0o600)
		}
	}
	return err
}

func (c *Credentials) Role() Role { return Role(c.text(fileUser)) }

// Require returns an error unless the credentials are those of one of the roles.
func (c *Credentials) Require(roles ...Role) error {
	if !slices.Contains(roles, c.Role()) {
		return fmt.Errorf("the credentials in %s are for %q: give those for %q", c.Source, cmp.Or(c.Role(), "nobody"), roles[0])
	}
	return nil
}

func (c *Credentials) text(name string) string { return strings.TrimSpace(string(c.Files[name])) }

func (c *Credentials) need(names ...string) error {
	for _, name := range names {
		if c.text(name) == "" {
			const advice = "make them again with refit-nats init, or from the chart's Secret"
			return fmt.Errorf("the credentials in %s have no %s: %s", c.Source, name, advice)
		}
	}
	return nil
}

// Options connects over TLS, as a role that has a password.
func (c *Credentials) Options() ([]nats.Option, error) {
	secure, err := c.secure()
	if err = cmp.Or(err, c.need(fileUser, filePassword)); err != nil {
		return nil, err
	}
	options := []nats.Option{secure, nats.UserInfo(c.text(fileUser), c.text(filePassword))}
	if c.Role().IsService() {
		options = append(options, nats.CustomInboxPrefix(servicesInbox))
	}
	if c.Role() == Operator {
		options = append(options, nats.CustomInboxPrefix(operatorsInbox))
	}
	return options, nil
}

func (c *Credentials) secure() (nats.Option, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(c.Files[fileCA]) {
		const advice = "put that of the NATS server's authority there"
		return nil, fmt.Errorf("the credentials in %s have no certificate in %s: %s", c.Source, fileCA, advice)
	}
	return nats.Secure(&tls.Config{RootCAs: pool, ServerName: c.text(fileServerName), MinVersion: tls.VersionTLS13}), nil
}

// SigningKey returns the key with which the orchestrator signs commands.
func (c *Credentials) SigningKey() (ed25519.PrivateKey, error) {
	parsed, _ := x509.ParsePKCS8PrivateKey(c.block(fileSigningKey))
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, c.invalid("key", fileSigningKey)
	}
	return key, nil
}

// VerifyingKey returns the key with which an agent verifies the orchestrator's commands. The certificate is only its container.
func (c *Credentials) VerifyingKey() (ed25519.PublicKey, error) {
	if certificate, err := x509.ParseCertificate(c.block(fileSigningCert)); err == nil {
		if key, ok := certificate.PublicKey.(ed25519.PublicKey); ok {
			return key, nil
		}
	}
	return nil, c.invalid("certificate", fileSigningCert)
}

func (c *Credentials) invalid(what, file string) error {
	return fmt.Errorf("the credentials in %s have no Ed25519 %s in %s: make them again with refit-nats init", c.Source, what, file)
}

func (c *Credentials) block(name string) []byte {
	if block, _ := pem.Decode(c.Files[name]); block != nil {
		return block.Bytes
	}
	return nil
}

// ErrReplaced ends a program whose credentials have been replaced, so that it is started again with the new ones.
var ErrReplaced = errors.New("the credentials have been replaced: exiting, to be started again with the new ones")

// UntilReplaced returns a context that ends, with the cause [ErrReplaced], when the folder that [Load] read has other credentials.
func (c *Credentials) UntilReplaced(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	withoutToken := func(c *Credentials) map[string][]byte {
		files := maps.Clone(c.Files)
		delete(files, fileToken) // the kubelet renews it, and it is read again at each use
		return files
	}
	replaced := func(context.Context) (bool, error) {
		now, err := Load(c.Source)
		return err == nil && now.Role() == c.Role() && !maps.EqualFunc(withoutToken(now), withoutToken(c), bytes.Equal), nil
	}
	go func() { cancel(cmp.Or(wait.PollUntilContextCancel(ctx, time.Second, false, replaced), ErrReplaced)) }()
	return ctx
}

// Latest, after [Credentials.Options], has each reconnect use the password and the authority that current then returns.
func Latest(current func() *Credentials) nats.Option {
	return func(o *nats.Options) error {
		o.User, o.Password = "", ""
		o.UserInfo = func() (user, password string) { c := current(); return c.text(fileUser), c.text(filePassword) }
		o.RootCAsCB = func() (*x509.CertPool, error) {
			pool := x509.NewCertPool()
			pool.AppendCertsFromPEM(current().Files[fileCA]) // with none, no server is trusted
			return pool, nil
		}
		return nil
	}
}
