package kube

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// AgentAccount is the agents' service account, and TokenAudience that of the tokens with which they prove their node.
	// Such a token is of no use against the API server.
	AgentAccount  = "refit-agent"
	TokenAudience = "refit"
)

// AgentNode returns the node of the agent's pod, in the given namespace, that a token is bound to.
// It reads the Pod, since a TokenReview names the node only from Kubernetes 1.30 on.
func (c *Client) AgentNode(ctx context.Context, namespace, token string) (string, error) {
	review, err := c.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{TokenAudience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("reviewing its token: %w", err)
	}
	user, want := review.Status.User, "system:serviceaccount:"+namespace+":"+AgentAccount
	names, uids := user.Extra["authentication.kubernetes.io/pod-name"], user.Extra["authentication.kubernetes.io/pod-uid"]
	switch {
	case !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, TokenAudience):
		return "", fmt.Errorf("its token is not valid for audience %s: %s", TokenAudience, cmp.Or(review.Status.Error, "no reason given"))
	case user.Username != want:
		return "", fmt.Errorf("its token is that of %s, and not of %s", user.Username, want)
	case len(names) != 1 || len(uids) != 1:
		return "", errors.New("its token is bound to no pod: use a projected one")
	}
	pod, err := c.CoreV1().Pods(namespace).Get(ctx, names[0], metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading its pod: %w", err)
	}
	if string(pod.UID) != uids[0] || pod.Spec.NodeName == "" {
		return "", fmt.Errorf("its pod %s has been replaced, or has no node", pod.Name)
	}
	return pod.Spec.NodeName, nil
}

// Whoami returns the name by which the API server knows the client, or "" if it will not say, as before 1.28.
func (c *Client) Whoami(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	review, err := c.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	return review.Status.UserInfo.Username
}

// A CertificateSigningRequest is the one built-in object into which the API server writes its creator's name, however that
// user was authenticated. Nothing signs for this signer, and the key is thrown away.
const authorSigner = "refit.dev/author"

func authorRecord(digest string) string { return "refit-" + digest }

// RecordAuthor has the API server record the client's user as the author of the request with a digest.
func (c *Client) RecordAuthor(ctx context.Context, digest string) error {
	_, key, keyErr := ed25519.GenerateKey(nil)
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err = cmp.Or(keyErr, err); err != nil {
		return err
	}
	_, err = c.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: authorRecord(digest)},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: authorSigner, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature},
			Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}),
		},
	}, metav1.CreateOptions{})
	return err
}

// TakeAuthor returns the user who called [Client.RecordAuthor] with a digest, and deletes the record so that it serves once.
func (c *Client) TakeAuthor(ctx context.Context, digest string) (string, error) {
	requests := c.CertificatesV1().CertificateSigningRequests()
	record, err := requests.Get(ctx, authorRecord(digest), metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if record.Spec.SignerName != authorSigner {
		return "", fmt.Errorf("CertificateSigningRequest %s is not for the signer %s", record.Name, authorSigner)
	}
	return record.Spec.Username, requests.Delete(ctx, record.Name, *metav1.NewPreconditionDeleteOptions(string(record.UID)))
}
