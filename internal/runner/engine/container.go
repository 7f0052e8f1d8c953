package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/runner/proc"
)

// Spec is a container, with nothing left to fill in.
type Spec struct {
	Name, Image, User, Dir string
	Command, Env           []string
	Labels                 map[string]string
	Binds                  []string          // SOURCE:TARGET[:OPTIONS]
	Network                string            // empty: the host's
	Publish                map[uint16]uint16 // the container's ports, by the node's
	Resources              config.Resources
	Limits                 config.ProcessLimits
	StopTimeout            time.Duration // for when the engine stops it
	Stdout, Stderr         io.Writer
}

// Container is one run of a Spec.
type Container struct {
	// Warning is what the engine has left out of the Spec, if anything.
	Warning error

	status *int
	engine *Engine
	ended  chan struct{}
	spec   Spec
	id     string
	copied chan struct{} // closed when its output has ended
	// first is its first process, if this one can see it. The container can
	// then be ended, and be known to have, without the engine.
	first      *os.Process
	stopSignal string
	killed     atomic.Bool
}

// Create makes a container in place of any that has its name.
func (e *Engine) Create(ctx context.Context, spec Spec) (*Container, error) {
	if err := e.Remove(ctx, spec.Name); err != nil {
		return nil, err
	}
	settings := &container.Config{
		Image: spec.Image, Cmd: spec.Command, Env: spec.Env, User: spec.User, WorkingDir: spec.Dir, Labels: spec.Labels,
		AttachStdout: true, AttachStderr: true, ExposedPorts: network.PortSet{},
		StopTimeout: new(int(math.Ceil(spec.StopTimeout.Seconds()))),
	}
	host := &container.HostConfig{
		Binds: spec.Binds, NetworkMode: container.NetworkMode(cmp.Or(spec.Network, "host")), PortBindings: network.PortMap{},
		LogConfig: container.LogConfig{Type: "none"}, // drover keeps the output
		Resources: container.Resources{Memory: spec.Resources.Memory, MemorySwap: spec.Resources.Memory},
	}
	if milli := spec.Resources.MilliCPU; milli > 0 {
		host.CPUPeriod, host.CPUQuota = 100_000, milli*100
	}
	for limit, amount := range spec.Limits {
		if amount == config.Unlimited {
			amount = -1
		}
		host.Ulimits = append(host.Ulimits, &container.Ulimit{Name: string(limit), Soft: amount, Hard: amount})
	}
	for outside, inside := range spec.Publish {
		for _, protocol := range []network.IPProtocol{network.TCP, network.UDP} {
			port, _ := network.PortFrom(inside, protocol) // fails only with no protocol
			settings.ExposedPorts[port] = struct{}{}
			host.PortBindings[port] = append(host.PortBindings[port], network.PortBinding{HostPort: strconv.Itoa(int(outside))})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	created, err := e.api.ContainerCreate(ctx, client.ContainerCreateOptions{Name: spec.Name, Config: settings, HostConfig: host})
	if err != nil {
		return nil, err
	}
	c := &Container{engine: e, spec: spec, id: created.ID, ended: make(chan struct{})}
	if len(created.Warnings) > 0 {
		c.Warning = fmt.Errorf("the container engine warns: %s", strings.Join(created.Warnings, " "))
	}
	if found, err := e.api.ContainerInspect(ctx, c.id, client.ContainerInspectOptions{}); err == nil && found.Container.Config != nil {
		c.stopSignal = found.Container.Config.StopSignal
	}
	return c, c.attach(ctx)
}

// attach copies the container's output from now on.
func (c *Container) attach(ctx context.Context) error {
	stream, err := c.engine.api.ContainerAttach(ctx, c.id, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	copied := make(chan struct{})
	c.copied = copied
	go func() {
		defer close(copied)
		defer stream.Close()
		_, _ = stdcopy.StdCopy(c.spec.Stdout, c.spec.Stderr, stream.Reader) // Wait attaches again
	}()
	return nil
}

// Start cannot be cancelled: the engine might start the container all the same.
func (c *Container) Start() error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if _, err := c.engine.api.ContainerStart(ctx, c.id, client.ContainerStartOptions{}); err != nil {
		return err
	}
	if state, err := c.state(); err == nil && state.Pid > 0 {
		// The engine's number may be of another PID namespace.
		c.first = proc.Pin(state.Pid, func() bool { return inContainer(state.Pid, c.id) })
	}
	return nil
}

func (c *Container) state() (*container.State, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	found, err := c.engine.api.ContainerInspect(ctx, c.id, client.ContainerInspectOptions{})
	return cmp.Or(found.Container.State, &container.State{}), err
}

// PID is that of the container's first process, or 0 if it cannot be seen.
func (c *Container) PID() int {
	if c.first == nil {
		return 0
	}
	return c.first.Pid
}

// Terminate sends the image's stop signal. It does not block.
func (c *Container) Terminate() {
	plain := slices.Contains([]string{"", "15", "TERM"}, strings.TrimPrefix(strings.ToUpper(c.stopSignal), "SIG"))
	if plain && c.first != nil && c.first.Signal(syscall.Signal(0)) == nil {
		go proc.Stop(c.first.Pid, c.first.Pid, c.ended)
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_, err := c.engine.api.ContainerKill(ctx, c.id, client.ContainerKillOptions{Signal: cmp.Or(c.stopSignal, "SIGTERM")})
		if err != nil && c.first != nil {
			_ = c.first.Signal(signalNamed(c.stopSignal)) // it may have ended
		}
	}()
}

// signalNamed reads an image's stop signal. One that it does not know is SIGTERM.
func signalNamed(name string) syscall.Signal {
	if number, err := strconv.Atoi(name); err == nil {
		return syscall.Signal(number)
	}
	return cmp.Or(unix.SignalNum("SIG"+strings.TrimPrefix(strings.ToUpper(name), "SIG")), syscall.SIGTERM)
}

// Kill ends the container. It does not block.
func (c *Container) Kill() {
	if c.first != nil {
		_ = c.first.Kill() // it may have ended
	}
	if c.killed.CompareAndSwap(false, true) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			if _, err := c.engine.api.ContainerKill(ctx, c.id, client.ContainerKillOptions{}); err != nil {
				<-ctx.Done()
				c.killed.Store(false)
			}
		}()
	}
}

// Wait returns once the container has ended, and says how. It outlasts a
// restart of the engine.
func (c *Container) Wait() string {
	defer close(c.ended)
	const pause = 250 * time.Millisecond
	for {
		select {
		case <-c.copied:
			time.Sleep(pause / 5)
		case <-time.After(4 * pause):
			if c.first != nil && c.first.Signal(syscall.Signal(0)) == nil {
				continue
			}
		}
		state, err := c.state()
		switch {
		case errdefs.IsNotFound(err):
			return "was removed from the container engine"
		case err != nil && c.first != nil && c.first.Signal(syscall.Signal(0)) != nil:
			return "ended while the container engine did not answer"
		case err != nil:
			time.Sleep(pause)
		case state.Running || state.Paused || state.Status == "stopping":
			select {
			case <-c.copied:
				time.Sleep(pause)
				_ = c.attach(context.Background()) // the next round tries again
			default:
			}
		default:
			select {
			case <-c.copied:
			case <-time.After(4 * pause):
			}
			c.status = &state.ExitCode
			if state.OOMKilled {
				return "was killed at its memory limit"
			}
			return fmt.Sprintf("exited with status %d", state.ExitCode)
		}
	}
}

// Status is that with which it has exited, after Wait. It is nil if the engine did not tell.
func (c *Container) Status() *int { return c.status }
