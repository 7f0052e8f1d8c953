package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func TestTrafficIgnoresAFrozenStoreAndALostQuorum(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	h.settle()
	holder, standby, third := h.roles()
	unnoticed := h.calm()

	for _, n := range h.nodes {
		n.signalStore(pause)
	}
	holder.awaitWarning("store-stalled", holder)
	says(t, holder.refuses("apply", h.file(h.render(second("81")))), "does not answer", "--local")
	for _, n := range h.nodes {
		n.signalStore(resume)
	}
	h.awaitStore(3, 0)

	standby.PowerOff()
	third.PowerOff()
	holder.awaitWarning("store-no-quorum", nil)
	holder.signalStore(syscall.SIGKILL)
	labtest.Consistently(t, aWhile, "no quorum", func() bool { return !holder.status().Store.Quorum })
	unnoticed()
}

func TestDamagedDataIsReplacedUnnoticed(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	h.settle()
	holder, standby, _ := h.roles()
	store := h.outsider(holder.credentials(), holder)
	store.put("kept", "yes")
	unnoticed := h.calm()
	for i, files := range []string{"snap/db", "wal/*.wal"} {
		holder.signalStore(pause)
		paths, _ := filepath.Glob(filepath.Join(holder.drover.DataDir(), "store/etcd-*/member", files))
		for _, path := range paths {
			must(t, os.WriteFile(path, bytes.Repeat([]byte("garbage "), 1<<13), 0o600))
		}
		holder.signalStore(syscall.SIGKILL)
		labtest.Eventually(t, "a repair of "+files, func() bool { return strings.Count(holder.log(), "taking a new copy") > i })
		labtest.Eventually(t, "a new member", func() bool {
			events, _ := standby.drover.Events()
			lost := false
			for _, e := range events {
				lost = e.Kind.String() == "store-repair" || lost && e.Kind.String() != "store-voter"
			}
			return !lost
		})
		h.awaitStore(3, 0)
		store.expect("kept", "yes")
	}
	if kept, _ := filepath.Glob(filepath.Join(holder.drover.DataDir(), "store/kept/*-damaged")); len(kept) != 2 {
		t.Errorf("the damaged data was not kept: %v", kept)
	}
	unnoticed()
}

func TestAFullDiskStopsOnlyThatMember(t *testing.T) {
	h := prepare(t, plan{config: "addresses: {front: {ip: 198.51.100.100, prefer: [n1]}}" + webBalancer})
	full, other := h.nodes[0], h.nodes[1]
	disk := full.drover.DataDir()
	must(t, os.Mkdir(disk, 0o700))
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m"); err != nil {
		labtest.Unavailable(t, "cannot mount a small disk: "+err.Error())
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	full.PowerOff() // to see the mount
	full.PowerOn()
	h.start()
	h.awaitStore(3, 0)
	h.settle()
	h.holder(front, full)
	store := h.outsider(full.credentials(), full)
	unnoticed := h.calm()

	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); err == nil {
		t.Fatal("the disk did not fill up")
	}
	labtest.Eventually(t, "etcd to run out of room", func() bool {
		store.put("big", strings.Repeat("x", 1<<20))
		return warned(other.status(), "store-unable", full)
	})
	h.warns(other, "is full")
	_ = os.WriteFile(filler+"2", make([]byte, 64<<20), 0o600) // etcd may have freed some room as it ended
	full.cli("apply", h.file(h.render("addresses: {front: {ip: 198.51.100.100, prefer: [n1]}}"+webBalancer+"# changed")))
	other.awaitWarning("config-not-saved", full)

	must(t, os.Remove(filler))
	must(t, os.Remove(filler+"2"))
	h.awaitStore(3, 0)
	other.awaitStatus("all saved", func(s api.Status) bool { return !warned(s, "config-not-saved", full) })
	unnoticed()
}

func TestRecoverAndRestoreRaiseTheGeneration(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	n1, lost := h.nodes[0], h.nodes[1:]
	credentials, snapshot := n1.credentials(), filepath.Join(h.Dir(), "snapshot.db")
	store := h.outsider(credentials, n1)
	store.put("k", "in the snapshot")
	h.nodes[2].cli("store", "snapshot", snapshot)
	n1.cli("apply", h.file(h.render(second("81"))))
	revision := store.put("k", "later")
	rises := func() {
		t.Helper()
		before := revision
		if revision = store.put("fence", ""); revision <= before {
			t.Fatalf("etcd's revision went from %d to %d", before, revision)
		}
	}
	says(t, n1.refuses("store", "recover"), "has a quorum")

	// The lost majority lives on, and goes on writing.
	h.Partition(hostsOf(n1), hostsOf(lost...))
	other := h.outsider(credentials, lost[0])
	for range 20 {
		revision = other.put("k", "on the other side")
	}
	n1.awaitWarning("store-no-quorum", nil)
	n1.cli("store", "recover", "--dry-run")
	says(t, n1.refuses("store", "recover"), "--yes")
	says(t, n1.cli("store", "recover", "--yes"), "kept in")
	rises()
	h.Heal()
	if got := h.awaitStore(3, 0).Store; got.Generation != 2 {
		t.Fatalf("the store is %+v", got)
	}
	other.expect("k", "later")
	if kept, _ := filepath.Glob(filepath.Join(lost[0].drover.DataDir(), "store/kept/*-superseded")); len(kept) != 1 {
		t.Errorf("an old member kept %v", kept)
	}

	says(t, lost[0].refuses("store", "restore", n1.drover.ConfigFile()), "not a whole snapshot")
	says(t, lost[0].cli("store", "restore", snapshot, "--yes"), "before-restore.db")
	if got := h.awaitStore(3, 0); got.Store.Generation != 3 || got.Revision != 1 {
		t.Fatalf("revision %d of the store %+v", got.Revision, got.Store)
	}
	store.expect("k", "in the snapshot")
	rises()
	h.runs(oneAddress, h.nodes...)

	// Nothing is left but the snapshot, the secret and the client's credentials.
	for _, n := range h.nodes {
		n.wipe()
	}
	h.start()
	h.awaitStore(3, 0)
	n1.cli("store", "restore", snapshot, "--yes")
	h.awaitStore(3, 0)
	h.outsider(credentials, lost[1]).expect("k", "in the snapshot")
}

func TestTheSecretIsRotatedUnnoticed(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	h.settle()
	n1, n3 := h.nodes[0], h.nodes[2]
	const next = "the secret that comes after the first one"
	snapshot, store := filepath.Join(h.Dir(), "snapshot.db"), h.outsider(n1.credentials(), n1)
	store.put("k", "old")
	n1.cli("store", "snapshot", snapshot)
	writes, unnoticed := store.write(), h.calm()
	install := func(n *node, first, second, outcome string) {
		path, seen := filepath.Join(n.Dir(), "secret"), strings.Count(n.log(), outcome)
		must(t, os.WriteFile(path, []byte(first), 0o600))
		must(t, os.WriteFile(path+".second", []byte(second), 0o600))
		if second == "" {
			must(t, os.Remove(path+".second"))
		}
		must(t, n.drover.Keeper.Signal(syscall.SIGHUP))
		labtest.Eventually(t, n.Name+" to log "+outcome, func() bool { return strings.Count(n.log(), outcome) > seen })
	}

	install(n3, next, "", "at one stroke")
	for step, secrets := range [][2]string{{secret, next}, {next, secret}, {next, ""}} {
		for _, n := range h.nodes {
			if n == n3 {
				h.warns(n1, "n3: uses")
			}
			install(n, secrets[0], secrets[1], "secret-changed")
		}
		if step < 2 {
			h.warns(n1, "all nodes agree, so take the next step")
		}
		writes.flows()
	}
	n1.awaitStatus("no warning", func(s api.Status) bool { return len(s.Warnings) == 0 })
	n1.cli("apply", h.file(h.render(second("81"))))
	writes.noneLost()
	unnoticed()

	n3.wipe() // it has never had the first secret
	n3.start()
	h.awaitStore(3, 0)
	n3.cli("store", "restore", snapshot, "--yes")
	h.awaitStore(3, 0)
	store.expect("k", "old")
	h.runs(oneAddress, h.nodes...)
}

func TestEtcdctlUsesTheGatewayBesideTheHostsOwnEtcd(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 1})
	labtest.Need(t, "etcdctl")
	n := h.nodes[0]
	n.Listen("tcp", ":2379")
	n.Listen("tcp", ":2380")
	h.start()
	h.awaitStore(1, 0)
	h.holder(front)
	n.credentials()
	etcdctl := func(from *labtest.Host, endpoint string, args ...string) string {
		pki := filepath.Join(n.Dir(), "pki")
		return from.Run("etcdctl", append(args, "--endpoints", "https://"+endpoint+":7644", "--command-timeout", "30s", "--dial-timeout", "30s",
			"--cacert", pki+"/ca.crt", "--cert", pki+"/client.crt", "--key", pki+"/client.key")...)
	}
	etcdctl(n.Host, "127.0.0.1", "put", "greeting", "hello")
	if all := etcdctl(h.client, front.String(), "get", "--prefix", ""); all != "greeting\nhello\n" {
		t.Errorf("etcdctl sees %q", all)
	}
	etcdctl(h.client, n.IP().String(), "endpoint", "health")
	says(t, etcdctl(h.client, n.IP().String(), "member", "list"), "n1")
}
