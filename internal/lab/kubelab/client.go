package kubelab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"drover/internal/lab"
)

// requestTimeout ends a request or a kubectl that hangs.
const requestTimeout = time.Minute

// Client talks to an API server from a lab host, as one user.
type Client struct {
	Host       *lab.Host
	Kubeconfig string // a file that names no other, and works on every host of the LAN

	config *rest.Config
	http   *http.Client
}

// Connect returns a client for a kubeconfig, whose server must be an IP address.
func Connect(from *lab.Host, kubeconfig string) (*Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial, config.QPS = from.Dial, -1
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // whatever the environment says
	c := &Client{Host: from, Kubeconfig: kubeconfig, config: config}
	c.http, err = rest.HTTPClientFor(config)
	return c, err
}

func writeKubeconfig(file string, config *rest.Config) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, file)
}

// Config is for client-go in this process: it dials into the lab, and has no rate limit.
func (c *Client) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Get reads an object or a list, such as "/api/v1/nodes", into out.
func (c *Client) Get(ctx context.Context, path string, out any) error {
	return c.Do(ctx, http.MethodGet, path, nil, out)
}

// Do sends in as JSON, and reads the answer into out; either may be nil. PATCH
// is a JSON merge patch: pass a json.RawMessage. A refusal is an error that
// apierrors.IsNotFound and its kin understand.
func (c *Client) Do(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.config.Host+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		var status metav1.Status
		if json.Unmarshal(body, &status) != nil || status.Code == 0 {
			return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
		}
		return &apierrors.StatusError{ErrStatus: status}
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(body, out)
}

// Command is the real kubectl as this user. Start it on c.Host.
func (c *Client) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "kubectl", args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Join(c.Host.Dir(), "home"), "KUBECONFIG=" + c.Kubeconfig}
	return cmd
}

// Kubectl runs kubectl, and returns its standard output.
func (c *Client) Kubectl(ctx context.Context, args ...string) (string, error) {
	return c.kubectl(ctx, "", args...)
}

// Apply gives YAML documents to `kubectl apply`.
func (c *Client) Apply(ctx context.Context, manifest string) error {
	// The server checks the fields, which spares kubectl the download of its schema.
	_, err := c.kubectl(ctx, manifest, "apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-")
	return err
}

func (c *Client) kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	cmd := c.Command(ctx, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return c.Host.Run(cmd)
}
