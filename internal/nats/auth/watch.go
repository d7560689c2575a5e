package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"k8s.io/apimachinery/pkg/util/wait"
)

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
