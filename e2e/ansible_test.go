package e2e

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// ansible runs the real haproxy module on the node's admin socket, for the backend "a".
func (h *herd) ansible(n *node, args string) (output string, err error) {
	cmd := exec.Command("ansible", "localhost", "--module-name", "community.general.haproxy",
		"--args", "socket="+n.adminSocket()+" host=a fail_on_not_found=true wait_interval=1 "+args)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8", "HOME=" + h.Dir(), "ANSIBLE_REMOTE_TMP=" + h.Dir() + "/ansible", "ANSIBLE_PIPELINING=1",
	}
	output, err = n.Host.Host.Run(cmd)
	if err != nil {
		output += err.Error()
	}
	return output, err
}

func TestAnsibleDrainsABackend(t *testing.T) {
	labtest.Need(t, "ansible-community")
	h := prepare(t, plan{size: 2, config: `
admin_socket: admin.sock
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: [{address: "$WEB", name: a}]}
`})
	h.start()
	h.settle()
	h.awaitStore(1, 1)
	holder := h.holder(front)
	standby, client := h.except(holder)[0], h.from(h.client, front)
	play := func(args string, state api.AdminState, weight int) {
		t.Helper()
		if output, err := h.ansible(standby, args); err != nil || !strings.Contains(output, "CHANGED") {
			t.Fatalf("%s: %s", args, output)
		}
		holder.awaitStats("the effect of "+args, func(s api.Stats) bool {
			return s.Pools[0].Backends[0].Admin == state && s.Pools[0].Backends[0].Weight == weight
		})
	}
	fails := func(n *node, args, words string) {
		t.Helper()
		if output, err := h.ansible(n, args); err == nil || !strings.Contains(output, words) {
			t.Fatalf("%s should fail with %q: %s", args, words, output)
		}
	}

	stream := h.stream(client)
	play("state=drain wait=true", api.AdminDrain, 1)
	if _, err := client.Get(); err == nil {
		t.Error("a drained backend got a client")
	}
	fails(standby, "state=disabled drain=true wait=true wait_retries=2 shutdown_sessions=true", "after 2 retries")
	must(t, stream.Ping())
	play("state=enabled backend=web weight=7 health=true agent=true wait=true", api.AdminReady, 7)
	h.served(client)

	play("state=disabled shutdown_sessions=true health=true agent=true wait=true", api.AdminMaint, 7)
	if err := stream.Wait(); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the session ended with %v", err)
	}
	play("state=enabled weight=100%", api.AdminReady, 1)
	play("state=disabled drain=true wait=true", api.AdminMaint, 1)

	h.reload(`admin_socket: {path: admin.sock, read_only: true}` + "\naddresses: {front: 198.51.100.100}\n" +
		`balancers: {web: {listen: "front:80", backends: [{address: "$WEB", name: a}]}}`)
	labtest.Eventually(t, "the socket to be read-only", func() bool { return strings.Contains(holder.admin("enable health web/a"), "denied") })
	fails(holder, "state=drain", "ConnectionResetError")
}
