package enrol

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/kube"
)

// Invitation is all that a machine needs to join as a worker.
type Invitation struct {
	API     netip.AddrPort `json:"api"`
	Token   string         `json:"token"`
	Pin     string         `json:"pin"`
	Expires time.Time      `json:"expires"`
	Secret  string         `json:"secret"` // the name of the token's Secret in kube-system
}

// Pin identifies an authority by its key, in the way of RFC 7469 and kubeadm.
func Pin(authority *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(authority.RawSubjectPublicKeyInfo))
}

// ReadSettings decodes the Secret SettingsName.
func ReadSettings(stored *corev1.Secret) (settings WorkerSettings, err error) {
	if err := disk.Decode(stored.Data[settingsKey], SettingsFormat, &settings); err != nil {
		return settings, fmt.Errorf("the Secret %s: %w", SettingsName, err)
	}
	_, err = settings.Node(config.ServiceKubelet)
	return settings, err
}

// Node is what the settings say to the agent of one service.
func (s WorkerSettings) Node(service string) (node config.KubeNode, err error) {
	if err := json.Unmarshal(s.Services[service][config.KubeNodeFile], &node); err != nil {
		return node, fmt.Errorf("the settings of %s: %w", service, err)
	}
	return node, nil
}

// Invite makes a bootstrap token, which is good for any number of workers until it expires.
func Invite(ctx context.Context, client *kube.Client, valid time.Duration) (Invitation, error) {
	stored, err := client.Secrets(metav1.NamespaceSystem).Get(ctx, SettingsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Invitation{}, errors.New("this cluster has no settings for workers yet; it needs `api` under `kubernetes`, and its programs ready in `drover status`")
	} else if err != nil {
		return Invitation{}, err
	}
	settings, err := ReadSettings(stored)
	if err != nil {
		return Invitation{}, err
	}
	node, _ := settings.Node(config.ServiceKubelet) // it has been read
	authorities, err := cert.ParseCertsPEM(settings.Services[config.ServiceKubelet][config.KubeAuthorityFile])
	if err != nil {
		return Invitation{}, err
	}
	random := strings.ToLower(rand.Text())
	id, secret := random[:6], random[6:22]
	invitation := Invitation{
		API: node.API, Token: id + "." + secret, Pin: Pin(authorities[0]),
		Expires: time.Now().Add(valid).UTC().Truncate(time.Second), Secret: "bootstrap-token-" + id,
	}
	_, err = client.Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: invitation.Secret}, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": secret, "expiration": invitation.Expires.Format(time.RFC3339),
			"usage-bootstrap-authentication": "true", "auth-extra-groups": joinGroup, "description": "made by drover kube token",
		},
	}, metav1.CreateOptions{})
	return invitation, err
}
