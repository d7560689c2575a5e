package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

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
