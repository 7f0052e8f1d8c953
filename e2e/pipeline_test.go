package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"drover/internal/api"
)

// await runs a command that its own --timeout bounds.
func (n *node) await(args ...string) (string, error) {
	args = append([]string{args[0], "--data", n.drover.DataDir(), "--timeout", servicePatience.String()}, args[1:]...)
	return n.drover.Run(exec.CommandContext(n.t.Context(), n.drover.Binary, args...))
}

// waits runs a command whose rollout must succeed.
func (n *node) waits(args ...string) string {
	n.t.Helper()
	out, err := n.await(args...)
	must(n.t, err)
	return out
}

// waitsInVain runs one that must exit with status 1, and returns why.
func (n *node) waitsInVain(args ...string) string {
	n.t.Helper()
	_, err := n.await(args...)
	says(n.t, fmt.Sprint(err), "exit status 1: ")
	return err.Error()
}

func serviceOf(n *node, name string) api.Service {
	return n.awaitService(name, "there", func(api.Service) bool { return true })
}

func TestPipelineLearnsOfAHaltAndRollsOneServiceBack(t *testing.T) {
	config := func(role, other string) string {
		return "services: {web: {replicas: 2, min_ready: 1s, " + program(role) + "}, other: {min_ready: 0s, env: {V: " + other + "}, " + idle + "}}"
	}
	h := scheduling(t, config("v1", "a"))
	n1, n2 := h.nodes[0], h.nodes[1]
	says(t, n1.waits("apply", "--wait", h.file(h.render(config("v1", "a")))), "unchanged", "web: 2 of 2 replicas run version")
	good := serviceOf(n1, "web")

	broken := h.file(h.render(config("broken", "b")))
	says(t, n1.waitsInVain("apply", "--wait", broken), "web: halted")
	says(t, n2.waitsInVain("apply", "--wait", broken), "web: halted")
	other := serviceOf(n2, "other")

	var awaited api.Awaited
	must(t, json.Unmarshal([]byte(n2.waits("rollback", "--service", "web", "--wait", "--json")), &awaited))
	if len(awaited.Rollouts) != 1 || awaited.Rollouts[0].Result != api.RolloutDone || !awaited.Changed {
		t.Errorf("the rollback gave %+v", awaited)
	}
	says(t, n1.waitsInVain("apply", "--wait", broken), "web: rolled-back", "--retry web")
	n2.kill()
	n2.start()
	n2.awaitService("web", "rolled back", func(s api.Service) bool { return s.Version == good.Version && s.RolledBackTo == 1 })
	if now := serviceOf(n2, "other"); now.Version != other.Version {
		t.Errorf("the other service went from %+v to %+v", other, now)
	}
	says(t, n1.cli("plan", "--retry", "web", broken), "ends its rollback", "web: has a new version")
}

func TestWaitOutlastsItsNodeAndEndsWhenSuperseded(t *testing.T) {
	config := func(keys string) string { return "services: {web: {" + keys + ", " + idle + "}}" }
	h := scheduling(t, config("min_ready: 0s"))
	n1, n2 := h.nodes[0], h.nodes[1]
	endless := h.file(h.render(config("min_ready: 10m, env: {V: b}")))
	says(t, n1.waitsInVain("apply", "--wait", "--timeout", "1s", endless), "timed out after 1s")

	ended := make(chan error, 1)
	endless = h.file(h.render(config("min_ready: 10m, env: {V: c}")))
	go func() {
		_, err := n1.await("apply", "--wait", endless)
		ended <- err
	}()
	n2.awaitStatus("revision 3", func(s api.Status) bool { return s.Revision == 3 })
	n1.kill()
	n1.start()
	n2.cli("scale", "--no-wait", "web", "2")
	n1.awaitService("web", "scaled", func(s api.Service) bool { return s.Ready >= 2 })
	n2.waits("apply", "--wait", h.file(h.render(config("min_ready: 0s, env: {V: d}"))))
	// A command whose first answer was lost may come back too late to ask again.
	if said := fmt.Sprint(<-ended); !strings.Contains(said, "the plan is stale") {
		says(t, said, "exit status 1", "web: superseded")
	}
}

func TestWaitFailsForAReplicaWithNoPlace(t *testing.T) {
	config := func(count string) string {
		return "services: {web: {replicas: " + count + ", min_ready: 0s, max_per: {node: 1}, " + idle + "}}"
	}
	h := scheduling(t, config("3"))
	crowded := h.file(h.render(config("4")))
	h.nodes[0].cli("apply", crowded)
	says(t, h.nodes[1].waitsInVain("apply", "--wait", crowded), "web: stuck", "web-3: waiting", "max_per")
}

func TestAMistakenCheckTakesNoReplicaOutAndFailsTheWait(t *testing.T) {
	config := func(command string) string {
		return "services: {web: {replicas: 2, min_ready: 2s, check: {command: ['" + command + "'], timeout: 20s}, " + idle + "}}"
	}
	h := scheduling(t, config("true"))
	n := h.nodes[0]
	n.waits("apply", "--wait", h.file(h.render(config("true"))))
	says(t, n.waitsInVain("apply", "--wait", h.file(h.render(config("false")))), "web: halted", "2 of 2 replicas are ready", "keeps its former check")
	n.waits("rollback", "--wait")
}

func TestRestartFailsNoRequest(t *testing.T) {
	config := strings.Replace(canaryConfig("v1"), "replicas: 2", "replicas: 3", 1)
	h := scheduling(t, config)
	n1 := h.nodes[0]
	before := n1.awaitService("web", "good", func(s api.Service) bool { return s.Good == s.Version })
	for _, port := range []uint16{80, 81, 82} {
		h.served(h.fromTo(h.client, front, port))
	}
	h.underLoad(func() { says(t, n1.waits("restart", "web"), "3 of 3 replicas run version") })
	if after := serviceOf(n1, "web"); fresh(before, after) != 3 || len(after.Replicas) != 3 {
		t.Errorf("the restart led from %+v to %+v", before, after)
	}
	says(t, n1.cli("apply", h.file(h.render(config))), "unchanged")
	says(t, n1.refuses("restart", "wbe"), `no service is named "wbe"`)
}

func TestReleaseFromALaptop(t *testing.T) {
	first := withUsers(t, oneAddress+`dashboard: {listen: ":9090", users: `+bothUsers+"}\nservices: {web: {min_ready: 0s, env: {V: a}, "+idle+"}}")
	h := stored(t, plan{size: 1, config: first})
	server := urlOf("https", front, 9090)
	h.awaitPage(server+"/v1/status", http.StatusUnauthorized)
	var board api.Dashboard
	must(t, json.Unmarshal([]byte(h.nodes[0].cli("dashboard", "--json")), &board))
	alice := h.laptop(server)
	_, err := alice.try(alicesPassword, "login", server, "-u", "alice", "--fingerprint", board.Fingerprint)
	must(t, err)
	good := h.nodes[0].awaitService("web", "good", func(s api.Service) bool { return s.Good == s.Version })
	says(t, alice.cli("apply", "--wait", h.file(h.render(strings.Replace(first, "V: a", "V: b", 1)))), "1 of 1 replicas run version")
	says(t, alice.cli("rollback", "--service", "web", "--wait"), "run version "+good.Version)
	says(t, alice.cli("restart", "web"), "run version "+good.Version+"r")
}
