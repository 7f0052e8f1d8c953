package node

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"drover/internal/disk"
	"drover/internal/escape"
	"drover/internal/kube"
	"drover/internal/kube/enrol"
	"drover/internal/pki"
	"drover/internal/wakeup"
)

const (
	callTimeout = 15 * time.Second
	pollEvery   = 300 * time.Millisecond
	// tokenPatience is for an API server that has not yet heard of a new token.
	tokenPatience     = 3 * time.Second
	authorityPatience = time.Minute
)

// Join gets this machine a node's identity, and writes the file that makes `drover run` a worker.
// The address may be zero.
func Join(ctx context.Context, invitation enrol.Invitation, name string, address netip.Addr, file string) error {
	if address.IsValid() && !isLocal(address) {
		return fmt.Errorf("this machine does not have the address %s", address)
	}
	held, err := lock(kubeletLock)
	if err != nil {
		return err
	}
	defer held.Close()
	listener, err := net.Listen("tcp", ":10250")
	if err != nil {
		return fmt.Errorf("another kubelet seems to run here, and would lose its certificate; stop it with `systemctl disable --now kubelet`: %w", err)
	}
	listener.Close()
	key, err := newKey()
	if err != nil {
		return err
	}
	authority, certificate, err := enlist(ctx, invitation, name, key)
	if err != nil {
		return err
	}
	if err := errors.Join(remove(workerSettingsFile), installCertificate(certDir, certificate, key)); err != nil {
		return err
	}
	return disk.Save(file, Worker{Format: workerFormat, Name: name, Address: address, API: invitation.API, Authority: string(authority)})
}

// enlist shows the token only to a server that the pinned authority vouches for.
func enlist(ctx context.Context, invitation enrol.Invitation, name string, key crypto.Signer) (authority, certificate []byte, err error) {
	if authority, err = findAuthority(ctx, invitation); err != nil {
		return nil, nil, err
	}
	client, err := kube.New(&rest.Config{
		Host: "https://" + invitation.API.String(), BearerToken: invitation.Token, TLSClientConfig: rest.TLSClientConfig{CAData: authority}, Timeout: callTimeout,
	})
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	request, err := ask(ctx, client, name, key)
	if err == nil {
		certificate, err = awaitCertificate(ctx, client, request)
	}
	if apierrors.IsUnauthorized(err) {
		err = errors.New("the cluster does not accept this token: it has expired, was deleted or is mistyped; make another with `drover kube token`")
	}
	return authority, certificate, err
}

// findAuthority asks a server that it cannot yet trust, and keeps only what matches the pin.
func findAuthority(ctx context.Context, invitation enrol.Invitation) ([]byte, error) {
	client, err := kube.New(&rest.Config{Host: "https://" + invitation.API.String(), TLSClientConfig: rest.TLSClientConfig{Insecure: true}, Timeout: callTimeout})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	stored, err := awaitAuthority(ctx, client)
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the API at %s has not published its authority; see in `drover status` on a member whether a controller-manager runs", invitation.API)
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf("the API at %s does not show its authority; a cluster takes workers if drover runs it, and its apiserver allows anonymous-auth", invitation.API)
	case err != nil:
		return nil, fmt.Errorf("cannot reach the API at %s: %w", invitation.API, err)
	}
	offered, _ := cert.ParseCertsPEM([]byte(stored.Data["ca.crt"])) // then none matches
	i := slices.IndexFunc(offered, func(c *x509.Certificate) bool { return strings.EqualFold(enrol.Pin(c), invitation.Pin) })
	if i < 0 {
		return nil, fmt.Errorf("the API at %s is not that of the cluster that made this command, as its authority does not match --pin; the token was not sent", invitation.API)
	}
	return pki.CertPEM(offered[i]), nil
}

// awaitAuthority bears with a new cluster, whose controller manager has yet to publish it.
func awaitAuthority(ctx context.Context, client *kube.Client) (*corev1.ConfigMap, error) {
	for began := time.Now(); ; {
		stored, err := client.ConfigMaps(metav1.NamespacePublic).Get(ctx, enrol.AuthorityMap, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) || time.Since(began) > authorityPatience || !wakeup.Sleep(ctx, pollEvery) {
			return stored, err
		}
	}
}

// ask files the request. One of that name that was denied goes away by itself.
func ask(ctx context.Context, client *kube.Client, name string, key crypto.Signer) (*certificatesv1.CertificateSigningRequest, error) {
	text, err := cert.MakeCSR(key, new(subject(name)), nil, nil)
	if err != nil {
		return nil, err
	}
	request := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: enrol.JoinRequest(name)},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}
	for began := time.Now(); ; {
		filed, err := client.SigningRequests().Create(ctx, request, metav1.CreateOptions{})
		switch {
		case apierrors.IsAlreadyExists(err):
			other, err := client.SigningRequests().Get(ctx, request.Name, metav1.GetOptions{})
			if err == nil && refusal(other) == nil {
				return nil, fmt.Errorf("a machine has begun to join as %s; give another name with --name, or, if that one will never run, "+
					"run `kubectl delete csr %s`", name, request.Name)
			}
		case !apierrors.IsUnauthorized(err) || time.Since(began) > tokenPatience:
			return filed, err
		}
		if !wakeup.Sleep(ctx, pollEvery) {
			return nil, ctx.Err()
		}
	}
}

func awaitCertificate(ctx context.Context, client *kube.Client, request *certificatesv1.CertificateSigningRequest) ([]byte, error) {
	for wakeup.Sleep(ctx, pollEvery) {
		now, err := client.SigningRequests().Get(ctx, request.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsUnauthorized(err):
			return nil, err
		case apierrors.IsNotFound(err) || err == nil && now.UID != request.UID:
			return nil, errors.New("the request to join was deleted; try again")
		case err != nil: // an API server may be restarting
		case refusal(now) != nil:
			return nil, refusal(now)
		case len(now.Status.Certificate) > 0:
			return now.Status.Certificate, nil
		}
	}
	return nil, fmt.Errorf("the cluster has not issued a certificate; look at `drover status` on a member, run `kubectl delete csr %s`, and try again", request.Name)
}

func refusal(request *certificatesv1.CertificateSigningRequest) error {
	for _, c := range request.Status.Conditions {
		if c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed {
			return fmt.Errorf("the cluster refuses this machine: %s", escape.Printable(c.Message))
		}
	}
	return nil
}
