// Package cluster runs the drover binary on lab hosts, and works it from
// outside as an operator does: by files, signals and the command line.
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/wakeup"
)

// commandTimeout ends a command that hangs.
const commandTimeout = time.Minute

// Node is a lab host with drover installed. It is not safe for concurrent use.
type Node struct {
	*lab.Host
	Binary string
	Flags  []string     // more flags for `drover run`
	Env    []string     // more of its environment
	Keeper *lab.Process // the latest `drover run`; nil before the first
	// OwnSession gives the node an equal share of the cores, where the kernel schedules
	// by session. Its keeper's priority then counts only against its own processes.
	OwnSession bool
	FileLimit  int      // on descriptors, if it is not 0
	Output     *os.File // gets the log in place of Keeper.LogFile, if it is set
}

// Install gives the host its config, and the secret as the file "secret" beside it.
func Install(host *lab.Host, binary, config, secret string) (*Node, error) {
	n := &Node{Host: host, Binary: binary}
	if err := os.WriteFile(filepath.Join(host.Dir(), "secret"), []byte(secret), 0o600); err != nil {
		return nil, err
	}
	return n, n.Configure(config)
}

// ConfigFile is the path of the node's config.
func (n *Node) ConfigFile() string { return filepath.Join(n.Dir(), "drover.yaml") }

// DataDir is the node's data folder.
func (n *Node) DataDir() string { return filepath.Join(n.Dir(), "data") }

// Configure replaces the config file at one instant, and tells nobody.
func (n *Node) Configure(config string) error {
	next := n.ConfigFile() + ".new"
	if err := os.WriteFile(next, []byte(config), 0o644); err != nil {
		return err
	}
	return os.Rename(next, n.ConfigFile())
}

// Start starts drover, and does not wait for it to be ready.
func (n *Node) Start() error {
	args := append([]string{"run", "--config", n.ConfigFile(), "--data", n.DataDir()}, n.Flags...)
	cmd := exec.Command(n.Binary, args...)
	if n.FileLimit > 0 {
		cmd = exec.Command("prlimit", append([]string{fmt.Sprint("--nofile=", n.FileLimit), n.Binary}, args...)...)
	}
	if n.Output != nil {
		cmd.Stdout, cmd.Stderr = n.Output, n.Output
	}
	cmd.Env = append(os.Environ(), n.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: n.OwnSession}
	keeper, err := n.Host.Start(cmd)
	if err == nil {
		n.Keeper = keeper
	}
	return err
}

// Boot gives the host power if it has none, and starts drover unless it runs.
func (n *Node) Boot() error {
	if !n.Running() {
		if err := n.PowerOn(); err != nil {
			return err
		}
	} else if n.Alive() {
		return nil
	}
	return n.Start()
}

// Alive reports whether drover has been started and has not ended.
func (n *Node) Alive() bool { return n.Keeper != nil && !wakeup.Closed(n.Keeper.Done()) }

// Stop sends SIGTERM and waits. It fails unless drover exits with status 0.
func (n *Node) Stop(ctx context.Context) error {
	if err := n.Keeper.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return n.Keeper.Wait(ctx)
}

// Kill sends SIGKILL to the keeper alone, and waits for its end.
func (n *Node) Kill() error {
	if err := n.Keeper.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	<-n.Keeper.Done()
	return nil
}

// Reload writes the config and sends SIGHUP. It does not wait for the effect.
func (n *Node) Reload(config string) error {
	if err := n.Configure(config); err != nil {
		return err
	}
	return n.Keeper.Signal(syscall.SIGHUP)
}

// Workers lists the worker processes: one, or more while an upgrade drains.
func (n *Node) Workers() ([]int, error) { return n.Keeper.Children("worker") }

// SignalWorkers signals the processes that balance, and not the keeper.
func (n *Node) SignalWorkers(sig syscall.Signal) error {
	pids, err := n.Workers()
	if err != nil {
		return err
	}
	if len(pids) == 0 {
		return fmt.Errorf("%s has no worker", n.Name)
	}
	return lab.SignalEach(pids, sig)
}

// CLI runs a drover command against this node and returns its standard output.
func (n *Node) CLI(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, n.Binary, args...)
	cmd.Args = append(cmd.Args, "--data", n.DataDir())
	return n.Run(cmd)
}

// Status is the cluster as this node sees it.
func (n *Node) Status() (api.Status, error) { return query[api.Status](n, "status") }

// Events is what this node knows to have happened.
func (n *Node) Events() ([]api.Event, error) { return query[[]api.Event](n, "events") }

func query[T any](n *Node, command string) (result T, err error) {
	out, err := n.CLI(command, "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &result)
	}
	return result, err
}
