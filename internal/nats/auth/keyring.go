package auth

import (
	"slices"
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

// For returns a role's credentials.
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
