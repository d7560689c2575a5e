package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Keyring is every key and password of one installation, by file name. Each role's credentials are a part of it.
type Keyring map[string][]byte

// keysOf lists what a role holds beside its password and the server's authority.
var keysOf = map[Role][]string{
	Server:       {fileCert, fileKey, fileIssuer},
	Skew:         {fileIssuer},
	Orchestrator: {fileSigningKey},
	Agent:        {fileSigningCert},
	Services:     {fileIssuer, fileSigningKey},
}

// filesOf maps each of a role's files to its name in the keyring.
func filesOf(role Role) map[string]string {
	part := map[string]string{fileCA: fileCA, fileServerName: fileServerName}
	for _, name := range keysOf[role] {
		part[name] = name
	}
	for _, user := range append(slices.Clone(passwordRoles), Services) {
		switch role {
		case Server:
			part[passwordOf(user)] = passwordOf(user)
		case user:
			part[filePassword] = passwordOf(user)
		}
	}
	return part
}

func (k Keyring) For(role Role) *Credentials {
	c := &Credentials{Source: "memory", Files: map[string][]byte{fileUser: []byte(role)}}
	for file, name := range filesOf(role) {
		if !k.lacks(name) {
			c.Files[file] = k[name]
		}
	}
	return c
}

// Recover takes from a role's files what the keyring lacks.
func (k Keyring) Recover(role Role, files map[string][]byte) {
	// With a NATS server of the user's own, the clients have its authority, and no server name.
	hadAuthority := !k.lacks(fileCA)
	for file, name := range filesOf(role) {
		if k.lacks(name) && len(files[file]) > 0 && (name != fileServerName || !hadAuthority) {
			k[name] = files[file]
		}
	}
}

// Revoke removes a role's password.
func (k Keyring) Revoke(role Role) { delete(k, passwordOf(role)) }

func (k Keyring) lacks(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return len(k[name]) == 0 })
}

// users returns the roles for which a server has a password.
func (c *Credentials) users() []Role {
	return slices.DeleteFunc(append(slices.Clone(passwordRoles), Services), func(role Role) bool { return c.text(passwordOf(role)) == "" })
}

// serverName is in the server's certificate, so that a client can reach it by any address, and needs no DNS.
const serverName = "refit-nats"

const certificateLife = 10 * 365 * 24 * time.Hour

// Generate makes every role's credentials afresh, those of [Services] too.
func Generate() (map[Role]*Credentials, error) {
	k := Keyring{passwordOf(Services): []byte(rand.Text())}
	err := k.Complete()
	all := map[Role]*Credentials{Services: k.For(Services)}
	for _, role := range Roles {
		all[role] = k.For(role)
	}
	return all, err
}

// Complete makes the keys and passwords that the keyring lacks, and keeps the rest.
func (k Keyring) Complete() error {
	if k.lacks(fileCA, fileCert, fileKey) {
		authority := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
		ca, err := newCertificate(authority, "refit-ca", nil)
		if err != nil {
			return err
		}
		bothEnds := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} // a server is also its peers' client
		server, err := newCertificate(&x509.Certificate{
			DNSNames: []string{serverName, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: bothEnds,
		}, serverName, ca)
		if err != nil {
			return err
		}
		k[fileCA], k[fileServerName], k[fileCert], k[fileKey] = ca.certPEM, []byte(serverName), server.certPEM, server.keyPEM
	}
	if k.lacks(fileSigningKey, fileSigningCert) {
		signing, err := newCertificate(&x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature}, "refit-commands", nil)
		if err != nil {
			return err
		}
		k[fileSigningKey], k[fileSigningCert] = signing.keyPEM, signing.certPEM
	}
	secrets := []string{fileIssuer}
	for _, role := range passwordRoles {
		secrets = append(secrets, passwordOf(role))
	}
	for _, name := range secrets {
		if k.lacks(name) {
			k[name] = []byte(rand.Text())
		}
	}
	return nil
}

type certificate struct {
	*x509.Certificate
	key             ed25519.PrivateKey
	certPEM, keyPEM []byte
}

// newCertificate signs a template with an authority's key. With no authority, the certificate is self-signed.
func newCertificate(template *x509.Certificate, name string, authority *certificate) (*certificate, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(certificateLife)
	if authority == nil {
		authority = &certificate{Certificate: template, key: key}
	}
	der, certErr := x509.CreateCertificate(rand.Reader, template, authority.Certificate, public, authority.key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	parsed, parseErr := x509.ParseCertificate(der)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return &certificate{parsed, key, certPEM, keyPEM}, errors.Join(certErr, keyErr, parseErr)
}

// CompleteFolders makes a folder of credentials in dir for each role that has none. The new ones work with those that are there.
func CompleteFolders(dir string) error {
	k, found := Keyring{}, map[Role]bool{}
	for _, role := range append([]Role{Services}, Roles...) {
		c, err := Load(filepath.Join(dir, string(role)))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = c.Require(role)
		}
		if err != nil {
			return err
		}
		found[role] = true
		k.Recover(role, c.Files)
	}
	before := maps.Clone(k)
	if err := errors.Join(k.Complete(), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	for _, role := range Roles {
		folder := filepath.Join(dir, string(role))
		if !found[role] {
			if err := k.For(role).Save(folder); err != nil {
				return err
			}
			continue
		}
		for file, name := range filesOf(role) {
			path := filepath.Join(folder, file)
			_, err := os.Stat(path)
			// A run that was cut short may have made a password that the server's folder has yet to get.
			missing := err != nil && role == Server && name != fileServerName && !k.lacks(name)
			if missing || !bytes.Equal(before[name], k[name]) {
				if err := os.WriteFile(path, k[name], 0o600); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
