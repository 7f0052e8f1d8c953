package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/podman"
)

// example installs a file of examples/ as it is, with the files that it names.
// Only the election is slowed, for a busy machine.
func example(t *testing.T, name string, files ...string) *herd {
	t.Helper()
	h := prepare(t, plan{})
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join("../examples", name))
		must(t, err)
		return data
	}
	for _, n := range h.nodes {
		must(t, n.drover.Configure(string(read(name))+relaxed))
		for _, file := range files {
			must(t, os.WriteFile(filepath.Join(n.Dir(), file), read(file), 0o600))
		}
	}
	return h
}

// readyReplicas waits until a service has this many ready replicas.
func (n *node) readyReplicas(service string, count int) (ready []api.Replica) {
	n.t.Helper()
	n.awaitStatus("the ready replicas of "+service, func(status api.Status) bool {
		ready = nil
		for _, s := range status.Services {
			if s.Name == service {
				ready = slices.DeleteFunc(s.Replicas, func(r api.Replica) bool { return r.State != "ready" })
			}
		}
		return len(ready) == count
	})
	return ready
}

// page waits for a URL to answer with this text, under a host name if one is given.
func (h *herd) page(url, host, text string) {
	h.t.Helper()
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: h.client.Dial, DisableKeepAlives: true}}
	labtest.Eventually(h.t, url+" to say "+text, func() bool {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		must(h.t, err)
		request.Host = host
		response, err := client.Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strings.Contains(string(body), text)
	})
}

func TestExampleRegistry(t *testing.T) {
	labtest.Need(t, "docker-registry")
	const registry = "198.51.100.100:5000"
	h := example(t, "registry.yaml", "registry-config.yml", "index.html")
	for _, n := range h.nodes[1:] { // n1 has no engine
		n.drover.Env = []string{"DOCKER_HOST=" + podman.Start(t, n.Host, registry).Host()}
	}
	h.nodes[0].drover.Env = []string{"DOCKER_HOST=unix://" + h.Dir() + "/none"}
	h.start()
	h.awaitStore(3, 0)
	h.page("http://"+registry+"/v2/", "", "{}")
	laptop := podman.Start(t, h.client, registry)
	laptop.Import("hello")
	laptop.Run("push", "--quiet", "hello", registry+"/hello:1")

	h.nodes[0].cli("scale", "hello", "2")
	for _, r := range h.nodes[0].readyReplicas("hello", 2) {
		if r.Node == "n1" {
			t.Errorf("a container is on the node without an engine: %+v", r)
		}
	}
	h.page("http://198.51.100.100/", "", "Hello from drover")
	says(t, h.nodes[0].cli("logs", "hello"), "pulling "+registry+"/hello:1")
	h.nodes[0].cli("scale", "hello", "0")
}

func TestExampleEtcd(t *testing.T) {
	labtest.Need(t, "etcd", "etcdctl")
	h := example(t, "etcd.yaml")
	for _, n := range h.nodes {
		must(t, os.WriteFile(n.Etc("resolv.conf"), []byte("nameserver 198.51.100.100\n"), 0o644))
	}
	h.start()
	h.awaitStore(3, 0)
	// None is ready before it has found a peer by name.
	members := h.nodes[0].readyReplicas("etcd", 3)
	etcdctl := func(args ...string) (out string) {
		labtest.Eventually(t, "etcdctl "+args[0], func() bool {
			var err error
			out, err = h.client.Host.Run(exec.Command("etcdctl", append(args, "--endpoints=198.51.100.100:2379", "--command-timeout=2s")...))
			return err == nil
		})
		return out
	}
	etcdctl("put", "herd", "kept")
	says(t, etcdctl("member", "list"), "etcd-0", "etcd-1", "etcd-2")

	lost := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.Name == members[0].Node })]
	lost.PowerOff()
	etcdctl("put", "after", "the loss")
	says(t, etcdctl("get", "herd"), "kept")

	t.Log("a blank machine takes its place, and then another is lost")
	other := h.except(lost)[0]
	other.awaitState(lost, api.NodeDown)
	other.cli("forget", lost.Name, "--yes")
	lost.wipe()
	lost.start()
	other.cli("abandon", fmt.Sprint("etcd-", members[0].Index), "--yes")
	other.awaitService("etcd", "whole again", func(s api.Service) bool { return s.Ready == 3 })
	h.awaitStore(3, 0)
	other.PowerOff()
	etcdctl("put", "after", "the second loss")
	says(t, etcdctl("get", "herd"), "kept")
}

func TestExampleWeb(t *testing.T) {
	labtest.Need(t, "busybox")
	h := example(t, "web.yaml", "index.html")
	h.start()
	h.awaitStore(3, 0)
	n := h.nodes[0]
	n.readyReplicas("web", 3)
	for _, name := range []string{"shop.apps.lab.example", "blog.apps.lab.example"} {
		h.awaitDig(h.client, front, front.String(), name)
		h.page("http://198.51.100.100/", name, "Hello from drover")
	}
	must(t, os.WriteFile(filepath.Join(n.Dir(), "index.html"), []byte("a new page"), 0o600))
	n.cli("apply", n.drover.ConfigFile())
	h.page("http://198.51.100.100/", "shop.apps.lab.example", "a new page")
}
