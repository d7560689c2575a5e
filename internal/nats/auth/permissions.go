package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/refit-k8s/refit/events"
)

// account is the NATS account that holds Refit's users and streams.
const account = "REFIT"

var passwordRoles = []Role{Skew, Drain, Orchestrator, Operator, Viewer}

func passwordOf(role Role) string { return string(role) + ".password" }

// readSubjects are needed to replay and follow the streams, and to see who leads.
var readSubjects = []string{
	"$JS.API.INFO", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.LIST", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.MSG.GET.*",
	"$JS.API.DIRECT.GET.>", "$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.INFO.*.*", "$JS.API.CONSUMER.MSG.NEXT.*.*",
	"$JS.API.CONSUMER.DELETE.*.*", "$JS.ACK.>", "$JS.FC.>",
}

var (
	// controlSubjects start and control rollouts.
	controlSubjects = []string{"refit.log.*._.rollout.requested", "refit.log.*.*.instruction.given", "refit.cluster.pool.*"}
	// operatorSubjects are what the Operator role may publish on. Its results are those of programs that run on the user's machine.
	operatorSubjects = slices.Concat(readSubjects, controlSubjects, []string{"refit.result.*.*", "refit.ping.*", voucherSubject})
	// orchestratorSubjects are denied to the skew and drain services.
	orchestratorSubjects = slices.Concat(controlSubjects, []string{"refit.journal.orchestrator.*"})
	// authSubjects carry the agents' tokens, so only the skew service may subscribe to them.
	authSubjects = []string{calloutSubject, ticketSubject, voucherSubject}
)

func agentInbox(node string) string { return agentsInbox + "." + events.NodeToken(node) }

func agentPermissions(node string) jwt.Permissions {
	token := events.NodeToken(node)
	commands := "refit.command." + token + ".*"
	publish := []string{
		"refit.status." + token + ".kubelet", "refit.result." + token + ".progress", "refit.result." + token + ".finished",
		"$JS.API.STREAM.INFO." + events.StreamLog, "$JS.API.DIRECT.GET." + events.StreamLog + "." + commands, ticketSubject,
	}
	// The streams' limits are per subject, so a wildcard would let one agent fill the store.
	for page := range events.MaxPodPages {
		publish = append(publish, "refit.status."+token+".pods."+strconv.Itoa(page))
	}
	return jwt.Permissions{
		Pub:  jwt.Permission{Allow: publish},
		Sub:  jwt.Permission{Allow: []string{commands, "refit.ping." + token, agentInbox(node) + ".>"}},
		Resp: &jwt.ResponsePermission{MaxMsgs: 1},
	}
}

// derive returns a secret for one purpose.
func (c *Credentials) derive(purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(c.text(fileIssuer)))
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

func (c *Credentials) issuer() (nkeys.KeyPair, error) {
	if err := c.need(fileIssuer); err != nil {
		return nil, err
	}
	return nkeys.FromRawSeed(nkeys.PrefixByteAccount, c.derive("issuer"))
}

// RoutePassword authenticates the servers of one NATS cluster to each other.
func (c *Credentials) RoutePassword() string { return hex.EncodeToString(c.derive("routes")) }

type natsUser struct {
	User        Role             `json:"user"`
	Password    string           `json:"password"`
	Permissions *natsPermissions `json:"permissions,omitempty"`
}

type natsPermissions struct {
	Publish   jwt.Permission `json:"publish"`
	Subscribe jwt.Permission `json:"subscribe"`
}

func allowed(publish, subscribe []string) *natsPermissions {
	return &natsPermissions{jwt.Permission{Allow: publish}, jwt.Permission{Allow: subscribe}}
}

func allBut(publish, subscribe []string) *natsPermissions {
	return &natsPermissions{jwt.Permission{Allow: []string{">"}, Deny: publish}, jwt.Permission{Allow: []string{">"}, Deny: subscribe}}
}

type natsAccount struct {
	JetStream string     `json:"jetstream"`
	Users     []natsUser `json:"users"`
}

type natsCallout struct {
	Issuer          string   `json:"issuer"`
	Account         string   `json:"account"`
	AuthUsers       []Role   `json:"auth_users"`
	AllowedAccounts []string `json:"allowed_accounts"`
}

// ServerConfig returns the part of a nats-server's configuration that gives each role its permissions.
// Agents are not in it: the server asks the skew service about each, by auth callout.
func (c *Credentials) ServerConfig() (string, error) {
	issuer, err := c.issuer()
	if err != nil {
		return "", err
	}
	public, err := issuer.PublicKey()
	if err != nil {
		return "", err
	}
	subscribe := []string{"refit.>", viewersInbox + ".>"}
	permissions := map[Role]*natsPermissions{
		Operator:     allowed(operatorSubjects, append(subscribe, operatorsInbox+".>")),
		Viewer:       allowed(readSubjects, subscribe),
		Skew:         allBut(orchestratorSubjects, nil),
		Drain:        allBut(orchestratorSubjects, authSubjects),
		Orchestrator: allBut(nil, authSubjects),
	}
	refit := natsAccount{JetStream: "enabled"}
	users := c.users()
	for _, role := range users {
		refit.Users = append(refit.Users, natsUser{role, c.text(passwordOf(role)), permissions[role]})
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // nats-server does not read \u003e as the wildcard >
	encoder.SetIndent("", "  ")
	err = encoder.Encode(struct {
		Accounts      map[string]natsAccount `json:"accounts"`
		Authorization natsAuthorization      `json:"authorization"`
	}{
		map[string]natsAccount{account: refit},
		natsAuthorization{Timeout: reviewTimeout.Seconds() + 1, Callout: natsCallout{public, account, users, []string{account}}},
	})
	return text.String(), err
}

type natsAuthorization struct {
	Timeout float64     `json:"timeout"`
	Callout natsCallout `json:"auth_callout"`
}
