package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func TestCommandLineWorksFromALaptop(t *testing.T) {
	config := withUsers(t, oneAddress+`dashboard: {listen: ":9090", users: `+bothUsers+"}\n")
	h := stored(t, plan{size: 2, config: config})
	h.settle()
	holder := h.holder(front)
	standby := h.except(holder)[0]
	server := urlOf("https", front, 9090)
	h.awaitPage(server+"/v1/status", http.StatusUnauthorized)
	h.awaitPage(urlOf("http", front, 9090), http.StatusTemporaryRedirect, server)

	var board api.Dashboard
	must(t, json.Unmarshal([]byte(standby.cli("dashboard", "--json")), &board))
	alice, bob := h.laptop(server), h.laptop(server)
	alice.refused("", "drover login", "status")
	alice.refused(alicesPassword, board.Fingerprint, "login", server, "-u", "alice")
	alice.refused(alicesPassword, "its key is", "login", server, "-u", "alice", "--fingerprint", "another")
	alice.refused(alicesPassword, "unencrypted", "login", urlOf("http", front, 9090), "-u", "alice")
	alice.refused(secret, "wrong user or password", "login", server, "-u", "alice", "--fingerprint", board.Fingerprint)
	_, err := alice.try(alicesPassword+"\n", "login", server, "-u", "alice", "--fingerprint", board.Fingerprint)
	must(t, err)
	h.write("dashboard.crt", standby.cli("dashboard", "--certificate"))
	_, err = bob.try(bobsPassword, "login", server, "-u", "bob", "--ca", filepath.Join(h.Dir(), "dashboard.crt"))
	must(t, err)

	says(t, bob.cli("status"), "seen from "+holder.Name)
	says(t, bob.cli("whatif", holder.Name), "address front moves")
	bob.refused("", "needs the role admin", "move", "front")
	bob.refused("", "needs the role admin", "config")
	alice.refused("", "run it on a node", "store", "snapshot", "-")

	// The answer comes back although the address that carried the call has moved.
	says(t, alice.cli("move", "front", standby.Name), "moved from "+holder.Name)
	h.holder(front, standby)
	says(t, bob.cli("events"), "alice, from "+h.client.IP().String()+", asks for move")

	// A logout holds on every node.
	saved, err := os.ReadFile(filepath.Join(alice.home, ".config/drover/logins.json"))
	must(t, err)
	if strings.Contains(string(saved), alicesPassword) {
		t.Error("the password was saved")
	}
	alice.cli("logout")
	must(t, os.WriteFile(filepath.Join(alice.home, ".config/drover/logins.json"), saved, 0o600))
	h.move(holder)
	labtest.Eventually(t, "another node to refuse the old token", func() bool {
		_, err := alice.try("", "status")
		return err != nil && strings.Contains(err.Error(), "the login has ended")
	})

	// An admin changes the config, and bob's login goes with his account.
	_, err = alice.try(alicesPassword, "login", server, "-u", "alice")
	must(t, err)
	alice.cli("apply", h.file(h.render(strings.Replace(config, "bob:", "carol:", 1))))
	labtest.Eventually(t, "bob to be refused", func() bool {
		_, err := bob.try("", "status")
		return err != nil && strings.Contains(err.Error(), "the login has ended")
	})

	// Also the config that turns the dashboard off can come through it.
	says(t, alice.cli("apply", h.file(h.render(oneAddress))), "revision")
	h.awaitPage(server, 0, "refused")
	labtest.Eventually(t, "the web process to end", func() bool {
		pids, err := holder.drover.Keeper.Children("web-process")
		return err == nil && len(pids) == 0
	})
}

func TestNothingInTheWebProcessMovesAnAddress(t *testing.T) {
	h := prepare(t, plan{size: 2, config: withUsers(t, oneAddress+`dashboard: {listen: "front:9090", users: `+bothUsers+"}\n")})
	var squatters []func() error
	for _, n := range h.nodes {
		squatters = append(squatters, n.Listen("tcp", ":9090").Close)
	}
	h.start()
	holder, healthz := h.holder(front), urlOf("https", front, 9090)+"/healthz"
	h.warns(holder, "for the dashboard: another program uses that port")
	for _, leave := range squatters {
		must(t, leave())
	}
	h.awaitPage(healthz, http.StatusOK)
	h.settle()

	unnoticed := h.calm()
	frozen := holder.webProcess()
	must(t, syscall.Kill(frozen, pause))
	time.Sleep(aWhile / 2)
	holder.status()
	must(t, syscall.Kill(frozen, syscall.SIGKILL))
	h.awaitPage(healthz, http.StatusOK)
	says(t, holder.cli("events"), "the web process ended, and starts again: signal: killed")

	before := holder.webProcess()
	holder.cli("upgrade")
	h.awaitPage(healthz, http.StatusOK)
	if holder.webProcess() == before || syscall.Kill(before, 0) == nil {
		t.Error("the upgrade left the old web process, or its corpse")
	}
	unnoticed()
}
