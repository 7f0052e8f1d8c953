package e2e

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pglab"
)

// This follows docs/guides/postgres.md. It is one story, since a database is slow to start.
func TestPostgres(t *testing.T) {
	labtest.Need(t, "patroni", "patronictl", "psql", "etcdctl", "curl")
	h, ctx := prepare(t, plan{}), t.Context()
	db, err := pglab.Init(binary(), labHosts(h.nodes), h.client.Host)
	must(t, err)
	for _, n := range h.nodes {
		n.drover, err = db.Install(n.Host.Host, relaxed)
		must(t, err)
	}
	primaryOf := func(nodes ...*node) *node {
		t.Helper()
		roles, err := db.Await(ctx, labHosts(nodes)...)
		must(t, err)
		return h.named(roles.Primary.Name)
	}
	ask := func(port uint16, sql string) string {
		t.Helper()
		values, err := db.Query(ctx, port, sql)
		must(t, err)
		return values[0]
	}
	h.start()
	primary := primaryOf(h.nodes...)
	ledger, err := db.Write(ctx)
	must(t, err)
	defer ledger.Stop()
	flows := func(after string) {
		t.Helper()
		outage, err := ledger.Outage(ctx)
		must(t, err)
		t.Logf("%s: no row for %s", after, outage)
	}

	awaitHealthyDatabase(primary)
	says(t, primary.cli("status"), "1 of 1 up, 2 in another role", "2 of 2 up, 1 in another role")
	if ask(pglab.StandbysPort, "SELECT pg_is_in_recovery()") != "t" {
		t.Error("the standbys' port leads to the primary")
	}
	for login, refusal := range map[string]string{"sslmode=require": "no password supplied", "sslmode=disable": "no pg_hba.conf entry"} {
		_, err := h.client.Host.Run(exec.Command("psql", "-w", fmt.Sprintf("host=%s user=postgres %s", front, login)))
		says(t, fmt.Sprint(err), refusal)
	}
	expectConfinedPatroni(h, primary)
	must(t, pglab.Admit(primary.drover))
	list, err := pglab.Patronictl(ctx, primary.Host.Host, "list")
	must(t, err)
	says(t, list, "Leader", "Sync Standby")

	const server = "SELECT inet_server_addr() || ' since ' || pg_postmaster_start_time()"
	before := ask(pglab.PrimaryPort, server)
	primary.kill()
	h.except(primary)[0].awaitState(primary, api.NodeDown)
	flows("with no drover beside the primary")
	if now := ask(pglab.PrimaryPort, server); now != before {
		t.Errorf("without its drover, the primary %s has given way to %s", before, now)
	}
	primary.start()
	h.awaitStore(3, 0)
	awaitHealthyDatabase(primary)

	drained := primary
	drained.cli("drain", drained.Name)
	primaryOf(h.except(drained)...)
	flows("a drain of the primary")
	drained.cli("resume", drained.Name)

	lost := primaryOf(h.nodes...)
	lost.wipe()
	lost.start()
	primaryOf(h.nodes...)
	flows("a blank machine in the primary's place")
	awaitHealthyDatabase(lost)

	audit, err := ledger.Audit(ctx)
	must(t, err)
	if audit.Lost+audit.Twice > 0 {
		t.Errorf("the rows do not add up: %+v", audit)
	}
}

// expectConfinedPatroni asks for Kubernetes' Secrets with the credentials of a node's replica.
func expectConfinedPatroni(h *herd, n *node) {
	folders, err := filepath.Glob(filepath.Join(n.drover.DataDir(), "replicas", "*", "files", "store"))
	if err != nil || len(folders) != 1 {
		h.t.Fatalf("the replica's credentials are in %v: %v", folders, err)
	}
	const secret, gateway = "/registry/secrets/a", "https://127.0.0.1:7644"
	request := fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString([]byte(secret)))
	for _, client := range [][]string{
		{"etcdctl", "--endpoints", gateway, "--command-timeout=1m", "get", secret},
		{"curl", "-s", gateway + "/v3/kv/range", "-d", request},
	} {
		cmd := exec.Command(client[0], append(client[1:], "--cacert", "ca.crt", "--cert", "client.crt", "--key", "client.key")...)
		cmd.Dir = folders[0]
		out, err := n.Host.Host.Run(cmd)
		says(h.t, fmt.Sprint(out, err), "permission denied")
	}
}

// awaitHealthyDatabase waits until a node shows three replicas in their roles, and no fault.
func awaitHealthyDatabase(n *node) {
	n.t.Helper()
	amiss := func(b api.Backend) bool { return b.State != "up" && b.State != "other-role" }
	n.awaitStatus("a healthy database", func(s api.Status) bool {
		return len(s.Services) == 1 && s.Services[0].Ready == 3 && len(s.Services[0].Replicas) == 3 &&
			len(s.Warnings) == 0 &&
			!slices.ContainsFunc(s.Balancers, func(b api.Balancer) bool { return len(b.Backends) != 3 || slices.ContainsFunc(b.Backends, amiss) })
	})
}

func labHosts(nodes []*node) (hosts []*lab.Host) {
	for _, n := range nodes {
		hosts = append(hosts, n.Host.Host)
	}
	return hosts
}
