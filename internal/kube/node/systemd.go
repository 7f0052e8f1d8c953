package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/util"
	"golang.org/x/sys/unix"
)

// drover's unit takes rights from all that it starts, and the kubelet needs them: to read the
// kernel's log, to load modules, and to set the setgid bits of an fsGroup. So there the agent has
// systemd start it again in a unit of its own, and the replica only holds the end of a pipe.

// tiedVariable is set for the agent in its own unit, whose standard input is that pipe.
const tiedVariable = "DROVER_KUBELET_UNIT"

// NeedsOwnUnit reports whether this process has inherited limits that systemd can lift.
func NeedsOwnUnit() bool {
	noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	filtered, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	readsLog, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYSLOG, 0, 0, 0)
	return os.Getenv(tiedVariable) == "" && util.IsRunningSystemd() && (noNewPrivileges > 0 || filtered > 0 || readsLog == 0)
}

// RunInOwnUnit runs this same command there, until ctx ends or it exits.
func RunInOwnUnit(ctx context.Context) error {
	// What the agent leaves behind, such as a fence's watchdog, runs on and keeps its unit's name taken.
	unitName := "drover-kubelet-" + strings.ToLower(rand.Text()[:6]) + ".service"
	args := []string{
		"systemd-run", "--quiet", "--pipe", "--wait", "--collect", "--same-dir", "--unit=" + unitName, "--description=drover: the kubelet",
		// At a shutdown it is stopped as a replica, while containerd is still up.
		"--property=Wants=containerd.service", "--property=After=containerd.service", "--property=Before=drover-replicas.service",
		"--property=KillMode=process", "--property=TasksMax=infinity", "--property=OOMPolicy=continue", "--setenv=" + tiedVariable + "=" + unitName,
	}
	for _, variable := range os.Environ() {
		args = append(args, "--setenv="+variable)
	}
	args = append(args, fmt.Sprintf("/proc/%d/exe", os.Getpid()))
	cmd := command(ctx, append(args, os.Args[1:]...)...)
	tie, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = tie.Close, stopPatience+time.Second
	if err := runTied(cmd); ctx.Err() == nil {
		return err
	}
	return nil
}

// Tied returns a context that, in the agent's own unit, ends with the process that asked for the unit.
func Tied(ctx context.Context) context.Context {
	if os.Getenv(tiedVariable) == "" {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // any end is the end
	}()
	return ctx
}
