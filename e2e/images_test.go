package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/podman"
)

const sleeper = "command: [busybox, sleep, 600], stop_timeout: 0"

// withEngines gives each node a container engine.
func (h *herd) withEngines(registries ...string) (engines []*podman.Engine) {
	for _, n := range h.nodes {
		engines = append(engines, podman.Start(h.t, n.Host, registries...))
		n.drover.Env = append(n.drover.Env, "DOCKER_HOST="+engines[len(engines)-1].Host())
	}
	return engines
}

// registry serves images on the client's host, and returns its address.
func (h *herd) registry() string {
	labtest.Need(h.t, "docker-registry")
	address := fmt.Sprint(h.client.IP(), ":5000")
	settings := filepath.Join(h.Dir(), "registry.yml")
	must(h.t, os.WriteFile(settings, fmt.Appendf(nil, "version: 0.1\nhttp: {addr: %q}\nstorage: {inmemory: {}}\n", address), 0o600))
	h.client.Start("docker-registry", "serve", settings)
	h.page("http://"+address+"/v2/", "", "{}")
	return address
}

// push puts a new image under a tag, and returns its ID.
func push(e *podman.Engine, tag string) string {
	e.Import(tag)
	e.Run("push", "--quiet", tag)
	return e.Run("inspect", "--format={{.Id}}", tag)
}

func awaitImage(t *testing.T, id string, engines ...*podman.Engine) {
	t.Helper()
	for i, e := range engines {
		labtest.Eventually(t, fmt.Sprintf("engine %d to run only the image %s", i+1, id), func() bool {
			running := strings.TrimPrefix(e.Run("ps", "--no-trunc", "--format={{.ImageID}}"), "sha256:")
			return running != "" && strings.HasPrefix(id, running)
		})
	}
}

func TestOneImageRunsOnAllNodes(t *testing.T) {
	h := prepare(t, plan{size: 2})
	registry := h.registry()
	engines, n1 := h.withEngines(registry), h.nodes[0]
	tag := registry + "/app:1"
	push(engines[0], tag) // of which n1 keeps a stale copy
	first := push(engines[1], tag)
	engines[1].Run("rmi", tag)
	h.start()
	h.settle()
	apply := func(replicas int, more string) {
		n1.awaitStatus("a quorum", func(s api.Status) bool { return s.Store.Quorum && s.Revision > 0 })
		n1.cli("apply", h.file(h.render(fmt.Sprintf("labels: {n1: {first: yes}}\nservices: {app: {image: %s, replicas: %d, %s, %s}}", tag, replicas, more, sleeper))))
	}
	apply(1, "where: {first: yes}")
	awaitImage(t, first, engines[0])

	t.Log("the tag is pushed over, and a node that has the new image gets a replica")
	second := push(engines[1], tag)
	apply(2, "where: all")
	awaitImage(t, first, engines...)
	apply(2, "env: {VERSION: 2}, min_ready: 0s")
	awaitImage(t, second, engines...)
}

func TestImagesThatWereLoadedByHandRunThroughAnUpgrade(t *testing.T) {
	const tag = "localhost/app:1"
	h := prepare(t, plan{size: 2, previous: true, config: "services: {app: {image: " + tag + ", " + sleeper + "}}"})
	engines, n1 := h.withEngines(), h.nodes[0]
	for _, e := range engines {
		e.Import(tag) // each gets another ID
	}
	h.start()
	before := n1.awaitService("app", "ready", func(s api.Service) bool { return s.Ready == 1 })
	for _, n := range h.nodes {
		n.upgrade()
	}
	n1.awaitStatus("a quorum", func(s api.Status) bool { return s.Store.Quorum })
	n1.cli("scale", "app", "2", "--no-wait")
	now := n1.awaitService("app", "on two images", func(s api.Service) bool {
		return s.Ready == 2 && slices.ContainsFunc(s.Replicas, func(r api.Replica) bool { return r.Index == 1 && strings.Contains(r.Warning, "and others run") })
	})
	if fresh(before, now) != 1 {
		t.Errorf("it was %+v, and is %+v", before, now)
	}
}
