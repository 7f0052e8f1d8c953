// Package engine runs containers through the Docker Engine API, which Docker
// and Podman both speak.
package engine

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// callTimeout bounds every call but a pull and a wait.
const callTimeout = 2 * time.Minute

// Engine is this machine's container engine.
type Engine struct {
	api *client.Client
}

// Open finds the engine at $DOCKER_HOST, or else at Docker's or Podman's usual
// socket, and sees that it answers.
func Open(ctx context.Context) (*Engine, error) {
	host := os.Getenv("DOCKER_HOST")
	usual := []string{"/var/run/docker.sock", "/run/podman/podman.sock"}
	for _, path := range usual {
		if _, err := os.Stat(path); host == "" && err == nil {
			host = "unix://" + path
		}
	}
	if host == "" {
		return nil, fmt.Errorf("no container engine: there is no socket at %s, and DOCKER_HOST is not set", strings.Join(usual, " or "))
	}
	if !strings.HasPrefix(host, "unix://") {
		return nil, fmt.Errorf("DOCKER_HOST is %q, but the container engine must be this machine's own, at unix://PATH", host)
	}
	api, err := client.New(client.WithHost(host))
	if err != nil {
		return nil, fmt.Errorf("DOCKER_HOST: %w", err)
	}
	if _, err := api.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		api.Close()
		return nil, fmt.Errorf("the container engine at %s does not answer: %w", host, err)
	}
	return &Engine{api}, nil
}

// Close ends the idle connections to the engine.
func (e *Engine) Close() { e.api.Close() }

// Remove ends and deletes a container, if it exists, with its unnamed volumes.
func (e *Engine) Remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, _ = e.api.ContainerKill(ctx, name, client.ContainerKillOptions{}) // Podman's forced removal would wait
	_, err := e.api.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
