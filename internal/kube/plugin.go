package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	authentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
)

const (
	// pluginTimeout bounds a kubeconfig's command.
	pluginTimeout = 30 * time.Second
	// pluginPause is the least time between two runs, but for credentials that expire.
	pluginPause = 5 * time.Second
	// renewAhead lets new credentials arrive before the old ones expire.
	renewAhead = 5 * time.Second
)

// plugin runs the command under a kubeconfig's `exec`. client-go does that only inside
// the process that makes the requests, and with no time limit.
type plugin struct {
	ranAt  time.Time
	issued authentication.ExecCredentialStatus
	err    error
}

func (p *plugin) credentials(ctx context.Context, now time.Time, cfg *rest.Config, refused bool) (authentication.ExecCredentialStatus, error) {
	expiry := p.issued.ExpirationTimestamp
	expiring := p.err == nil && expiry != nil && now.After(expiry.Add(-renewAhead))
	retry := (refused || p.err != nil) && now.Sub(p.ranAt) >= pluginPause
	if p.ranAt.IsZero() || expiring || retry {
		p.ranAt = now
		if p.issued, p.err = runPlugin(ctx, cfg); p.err != nil {
			p.err = fmt.Errorf("its command %s gives no credentials: %w", cfg.ExecProvider.Command, p.err)
		}
	}
	return p.issued, p.err
}

// runPlugin speaks client.authentication.k8s.io, whose v1 and v1beta1 have the same fields.
func runPlugin(ctx context.Context, cfg *rest.Config) (none authentication.ExecCredentialStatus, err error) {
	command := cfg.ExecProvider
	var request, answer authentication.ExecCredential
	request.APIVersion, request.Kind = command.APIVersion, "ExecCredential"
	if command.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(cfg)
		if err != nil {
			return none, err
		}
		request.Spec.Cluster = &authentication.Cluster{
			Server: cluster.Server, TLSServerName: cluster.TLSServerName, InsecureSkipTLSVerify: cluster.InsecureSkipTLSVerify,
			CertificateAuthorityData: cluster.CertificateAuthorityData, ProxyURL: cluster.ProxyURL,
			DisableCompression: cluster.DisableCompression, Config: runtime.RawExtension{Object: cluster.Config},
		}
	}
	info, err := json.Marshal(request)
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command.Command, command.Args...)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(info))
	for _, variable := range command.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	output, err := cmd.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return none, fmt.Errorf("it took more than %v", pluginTimeout)
	case exited:
		return none, fmt.Errorf("%w: %.200q", err, bytes.TrimSpace(exit.Stderr))
	case err != nil && !errors.Is(err, exec.ErrWaitDelay): // it may leave an agent running
		return none, err
	case json.Unmarshal(output, &answer) != nil, answer.Status == nil, answer.Status.Token+answer.Status.ClientCertificateData == "":
		return none, errors.New("it printed no ExecCredential with a token or a certificate")
	}
	return *answer.Status, nil
}
