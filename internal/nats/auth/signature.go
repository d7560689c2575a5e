package auth

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
)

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
