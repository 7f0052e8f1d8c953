package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"drover/internal/kube/agent"
	"drover/internal/lab/labtest"
	"drover/internal/web"
)

// procStatus returns the fields of /proc/PID/status.
func procStatus(pid int) map[string]string {
	fields := map[string]string{}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // a process that has ended has none
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.Join(strings.Fields(value), " ")
	}
	return fields
}

func TestTheWebAndKubernetesProcessesHaveNoRights(t *testing.T) {
	h := prepare(t, plan{size: 1, config: withUsers(t, `
kubernetes: {kubeconfig: $DIR/kubeconfig, pool: 198.51.100.110}
metrics: {listen: ":80"}
dashboard: {listen: ":443", users: `+bothUsers+`}
`)})
	n := h.nodes[0]

	// The API server only notes who calls. The token is root's alone.
	var callers sync.Map
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		callers.Store(r.Header.Get("Authorization"), true)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	server.Listener.Close()
	server.Listener = n.Listen("tcp", "127.0.0.1:6443")
	server.StartTLS()
	defer server.Close()
	h.write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	h.write("token", "first")
	must(t, os.Chmod(filepath.Join(h.Dir(), "token"), 0o600))
	h.write("kubeconfig", `current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}]
users: [{name: u, user: {tokenFile: token}}]`)
	secret := filepath.Join(n.Dir(), "secret")
	n.drover.Env = append(n.drover.Env, "CLOUD_PASSWORD=hunter2")
	n.start()
	for _, token := range []string{"first", "renewed"} {
		h.write("token", token)
		labtest.Eventually(t, "the API server to get the token "+token, func() bool {
			_, seen := callers.Load("Bearer " + token)
			return seen
		})
	}
	h.awaitPage(urlOf("http", n.IP(), 80)+"/metrics", http.StatusOK, `process="keeper"`, `process="kube"`, `process="web"`)
	h.awaitPage(urlOf("https", n.IP(), 443)+"/", http.StatusOK)

	must(t, os.Chmod(secret, 0o644))
	users := map[string]bool{"0": true, "65534": true}
	var children []int
	for _, command := range []string{web.ChildCommand, agent.Command} {
		pids, err := n.drover.Keeper.Children(command)
		if err != nil || len(pids) != 1 {
			t.Fatalf("the processes of %s are %v: %v", command, pids, err)
		}
		children = append(children, pids[0])
		status := procStatus(pids[0])
		user, _, _ := strings.Cut(status["Uid"], " ")
		if users[user] || status["Uid"] != status["Gid"] || status["Groups"] != "" || status["NoNewPrivs"] != "1" {
			t.Errorf("%s has no user of its own, or can gain rights: %v", command, status)
		}
		users[user] = true
		for _, set := range []string{"CapPrm", "CapEff", "CapInh", "CapAmb", "CapBnd"} {
			if status[set] != "0000000000000000" {
				t.Errorf("%s has the %s %s", command, set, status[set])
			}
		}
		if strings.Contains(contentOf(t, fmt.Sprintf("/proc/%d/environ", pids[0])), "hunter2") {
			t.Errorf("%s has the keeper's environment", command)
		}
		for path, readable := range map[string]bool{"/etc/hosts": true, secret: false, n.drover.ConfigFile(): false} {
			if _, err := os.ReadFile(fmt.Sprintf("/proc/%d/root%s", pids[0], path)); (err == nil) != readable {
				t.Errorf("even for root, reading %s as %s sees it gives %v", path, command, err)
			}
		}
		if exec.Command("setpriv", "--reuid=65534", "sh", "-c", fmt.Sprint("kill -0 ", pids[0])).Run() == nil {
			t.Errorf("nobody may signal %s", command)
		}
	}

	n.kill()
	labtest.Eventually(t, "the children to die with the keeper", func() bool {
		return !strings.ContainsAny(procStatus(children[0])["State"]+procStatus(children[1])["State"], "RSD")
	})
}

// With no other user to become and no mounts, the kernel lets it read only the very files
// that were there at its start.
func TestAChildThatCannotChangeUsersFollowsANewHostsFile(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `metrics: {listen: ":80"}`})
	n := h.nodes[0]
	n.startVia(`exec setpriv --inh-caps -all --bounding-set -all,+net_admin,+net_raw,+net_bind_service $0 "$@"`)
	h.awaitPage(urlOf("http", n.IP(), 80)+"/metrics", http.StatusOK, `process="web"`)
	first, err := n.drover.Keeper.Children(web.ChildCommand)
	must(t, err)
	if status := procStatus(first[0]); status["CapPrm"] != "0000000000000000" || status["Seccomp"] != "2" {
		t.Errorf("it has %v", status)
	}
	h.write("hosts", "127.0.0.1 localhost\n")
	n.Run("mount", "--bind", filepath.Join(h.Dir(), "hosts"), "/etc/hosts")
	labtest.Eventually(t, "a new web process", func() bool {
		now, err := n.drover.Keeper.Children(web.ChildCommand)
		return err == nil && len(now) == 1 && now[0] != first[0]
	})
	h.awaitPage(urlOf("http", n.IP(), 80)+"/metrics", http.StatusOK)
}
