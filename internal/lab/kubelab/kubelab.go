// Package kubelab runs the real control plane of Kubernetes on a lab host, with
// RBAC on. There is no kubelet: see AddNode and RunKubelets for what stands in.
//
// Methods return errors, so that benchmarks can use them, and tests can share a
// cluster. A test with a cluster of its own begins with ForTest.
package kubelab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// Patience is how long a control plane may take to start on a busy machine.
const Patience = 3 * time.Minute

// Options say what runs. The zero value is etcd and an API server on port 6443.
type Options struct {
	Port           uint16
	Controllers    bool     // run kube-controller-manager
	Scheduler      bool     // run kube-scheduler
	APIServerFlags []string // these come last, so they win
}

// Cluster is a control plane, and an administrator's client of it.
type Cluster struct {
	*Client
	Address netip.AddrPort // of the API server

	options   Options
	authority pki.Identity
	token     string
	server    *lab.Process
	others    []*lab.Process
}

// Need skips the test, or in CI fails it, unless Start will find its programs.
func Need(t testing.TB) {
	t.Helper()
	labtest.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
}

// ForTest is Need and Start. The cluster ends with the lab.
func ForTest(t testing.TB, host *labtest.Host, options Options) *Cluster {
	t.Helper()
	Need(t)
	c, err := Start(t.Context(), host.Host, options)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Start starts a control plane, and waits until its API server is ready. It takes
// the host's loopback ports 2379 and 2380, and keeps its files in the host's folder.
func Start(ctx context.Context, host *lab.Host, options Options) (*Cluster, error) {
	if options.Port == 0 {
		options.Port = 6443
	}
	c := &Cluster{
		Client: &Client{Host: host}, Address: netip.AddrPortFrom(host.IP(), options.Port),
		options: options, authority: pki.NewAuthority("kubelab"), token: rand.Text(),
	}
	err := errors.Join(
		os.MkdirAll(c.file(""), 0o700),
		os.WriteFile(c.file("server.pem"), c.authority.Issue(host.IP().String(), "127.0.0.1", "localhost", "kubernetes").PEM(), 0o600),
		os.WriteFile(c.file("signer.pem"), c.authority.Issue("signer").PEM(), 0o600),
		os.WriteFile(c.file("tokens"), []byte(c.token+",admin,1,system:masters\n"), 0o600))
	if err != nil {
		return nil, err
	}
	admin, err := c.clientFor("admin", c.token)
	if err != nil {
		return nil, err
	}
	c.Client = admin
	return c, c.Boot(ctx)
}

func (c *Cluster) file(name string) string { return filepath.Join(c.Host.Dir(), "kubernetes", name) }

// EtcdDir is etcd's data folder.
func (c *Cluster) EtcdDir() string { return c.file("etcd") }

// Boot starts all the programs. Start has called it; call it again after Close or
// a loss of power, and the cluster has its objects back.
func (c *Cluster) Boot(ctx context.Context) error {
	err := c.start("etcd", "--data-dir="+c.EtcdDir(), "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379", "--listen-peer-urls=http://127.0.0.1:2380")
	if err == nil {
		err = c.StartAPIServer(ctx)
	}
	common := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"}
	if err == nil && c.options.Controllers {
		// Without kubelets, the node lifecycle controller would declare every node dead.
		err = c.start("kube-controller-manager", append(common, "--controllers=*,-node-lifecycle-controller")...)
	}
	if err == nil && c.options.Scheduler {
		err = c.start("kube-scheduler", common...)
	}
	return err
}

func (c *Cluster) start(program string, args ...string) error {
	p, err := c.Host.Start(exec.Command(program, args...))
	if err == nil {
		c.others = append(c.others, p)
	}
	return err
}

// StartAPIServer undoes StopAPIServer, and waits until the server is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	return c.StartAPIServerOn(ctx, "http://127.0.0.1:2379")
}

// StartAPIServerOn is StartAPIServer with another etcd, and the flags that this needs.
func (c *Cluster) StartAPIServerOn(ctx context.Context, etcd string, flags ...string) (err error) {
	c.server, err = c.Host.Start(exec.Command("kube-apiserver", slices.Concat([]string{
		"--etcd-servers=" + etcd, "--secure-port=" + strconv.Itoa(int(c.Address.Port())),
		"--advertise-address=" + c.Address.Addr().String(), "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=" + c.file("server.pem"), "--tls-private-key-file=" + c.file("server.pem"),
		"--token-auth-file=" + c.file("tokens"), "--authorization-mode=RBAC", "--service-account-issuer=https://lab.example",
		"--service-account-key-file=" + c.file("signer.pem"), "--service-account-signing-key-file=" + c.file("signer.pem"),
		// Both wait for controllers that may not run.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
	}, flags, c.options.APIServerFlags)...))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		err := c.Do(ctx, http.MethodGet, "/readyz", nil, nil)
		if err == nil {
			err = c.Get(ctx, "/api/v1/namespaces/default", nil)
		}
		if err == nil {
			return nil
		}
		select {
		case <-c.server.Done():
			return fmt.Errorf("kube-apiserver has ended; see %s", c.server.LogFile)
		case <-ctx.Done():
			return fmt.Errorf("kube-apiserver is not ready: %w", err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// StopAPIServer kills the API server, and waits for its end.
func (c *Cluster) StopAPIServer() { kill(c.server) }

// ShutDownAPIServer asks the API server to end gracefully, and does not wait.
func (c *Cluster) ShutDownAPIServer() error { return c.server.Signal(syscall.SIGTERM) }

// Close kills all the programs. Closing the lab does that too.
func (c *Cluster) Close() {
	for _, p := range append(c.others, c.server) {
		kill(p)
	}
	c.others = nil
}

func kill(p *lab.Process) {
	if p != nil {
		_ = p.Signal(syscall.SIGKILL) // it may have ended
		<-p.Done()
	}
}

// ServiceAccount returns a client that is the account, which must exist. Its
// token is good for a day, and across restarts of the API server.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*Client, error) {
	var request struct {
		Spec struct {
			ExpirationSeconds int `json:"expirationSeconds"`
		} `json:"spec"`
		Status struct {
			Token string `json:"token"`
		} `json:"status"`
	}
	request.Spec.ExpirationSeconds = 24 * 60 * 60
	if err := c.Do(ctx, http.MethodPost, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+name+"/token", &request, &request); err != nil {
		return nil, err
	}
	return c.clientFor(namespace+"-"+name, request.Status.Token)
}

func (c *Cluster) clientFor(user, token string) (*Client, error) {
	file := c.file(user + ".kubeconfig")
	config := &rest.Config{Host: "https://" + c.Address.String(), BearerToken: token}
	config.CAData = c.authority.CertPEM()
	if err := writeKubeconfig(file, config); err != nil {
		return nil, err
	}
	return Connect(c.Host, file)
}
