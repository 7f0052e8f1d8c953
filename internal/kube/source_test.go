package kube

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// site is a folder with a kubeconfig's files, and a server that knows all tokens but "stale".
type site struct {
	Source
	t          *testing.T
	kubeconfig []byte
	now        time.Time
	refused    bool
}

func newSite(t *testing.T, user string) *site {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Seen", r.Header.Get("Authorization"))
		if r.Header.Get("Authorization") == "Bearer stale" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	s := &site{Source: Source{Dir: t.TempDir()}, t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	s.kubeconfig = fmt.Appendf(nil, `current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: u, user: %s}]`, server.URL, user)
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) write(name, text string) {
	s.must(os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o700))
}

// sends makes a request as the Kubernetes process would, from what it is told in JSON.
func (s *site) sends(want string) {
	s.t.Helper()
	access, token, err := s.Get(s.t.Context(), s.now, s.kubeconfig, s.refused)
	s.must(err)
	text, err := json.Marshal(access)
	s.must(err)
	if strings.Contains(string(text), s.Dir) {
		s.t.Errorf("it names a file: %s", text)
	}
	var told Access
	s.must(json.Unmarshal(text, &told))
	s.refused = false
	cfg, err := told.Config(func() string { return token }, func() { s.refused = true })
	s.must(err)
	client, err := rest.HTTPClientFor(cfg)
	s.must(err)
	response, err := client.Get(cfg.Host)
	s.must(err)
	response.Body.Close()
	if got := response.Header.Get("Seen"); got != "Bearer "+want {
		s.t.Errorf("the server gets %q, want the token %q", got, want)
	}
}

func (s *site) fails(want string) {
	s.t.Helper()
	if _, _, err := s.Get(s.t.Context(), s.now, s.kubeconfig, false); err == nil || !strings.Contains(err.Error(), want) {
		s.t.Errorf("it gives %v, want %q", err, want)
	}
}

func TestFilesAreFollowedThroughTheirRenewal(t *testing.T) {
	s := newSite(t, "{tokenFile: token}")
	s.fails("token")
	s.write("token", "first\n")
	s.sends("first")
	s.write("token", "")
	s.write("ca.crt", "-----BEGIN CERTIFICATE-----\nMII")
	s.sends("first")
	s.write("token", "second")
	s.sends("second")
	s.must(os.RemoveAll(s.Dir))
	s.sends("second")
}

func TestACommandRunsAgainOnlyWhenItsCredentialsFail(t *testing.T) {
	s := newSite(t, `{exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, '. "$DIR/issue"'],
  interactiveMode: Never, provideClusterInfo: true, env: [{name: DIR, value: HERE}]}}`)
	s.kubeconfig = []byte(strings.Replace(string(s.kubeconfig), "HERE", s.Dir, 1))
	issue := func(token string) {
		s.write("issue", `case $KUBERNETES_EXEC_INFO in *'"server":"https://'*) ;; *) exit 1; esac
echo '{"status": {"token": "`+token+`", "expirationTimestamp": "`+s.now.Add(time.Hour).Format(time.RFC3339)+`"}}'`)
	}
	s.write("issue", "echo not logged in >&2; exit 3")
	s.fails("not logged in")
	issue("first")
	s.now = s.now.Add(pluginPause)
	s.sends("first")

	s.now = s.now.Add(time.Hour - time.Minute)
	issue("stale")
	s.sends("first")
	s.now = s.now.Add(time.Minute)
	s.sends("stale")

	issue("third")
	s.sends("stale") // it is refused, but has only just run
	s.now = s.now.Add(pluginPause)
	s.sends("third")

	s.NoExec = true
	s.fails("--no-exec")
}
