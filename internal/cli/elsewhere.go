//go:build !linux

package cli

import (
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"
)

func lockedByOther(*os.File) bool { return false }

// linuxOnly stands in for a command that needs a node's kernel.
func linuxOnly(name string) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return fmt.Errorf("`drover %s` needs Linux, and this is %s; run it on a node", name, runtime.GOOS)
	}}
}

func newRunCommand() *cobra.Command               { return linuxOnly("run") }
func newDemoCommand() *cobra.Command              { return linuxOnly("demo") }
func newWorkerCommand() *cobra.Command            { return linuxOnly("worker") }
func newStoreProcessCommand() *cobra.Command      { return linuxOnly("store-process") }
func newPrivilegedProcessCommand() *cobra.Command { return linuxOnly("privileged-process") }
func newWebProcessCommand() *cobra.Command        { return linuxOnly("web-process") }
func newStopReplicasCommand() *cobra.Command      { return linuxOnly("stop-replicas") }
func newGuardCommand() *cobra.Command             { return linuxOnly("guard") }
func newKubeProcessCommand() *cobra.Command       { return linuxOnly("kube-process") }
func newKubeNodeCommand() *cobra.Command          { return linuxOnly("kube-node") }
func newKubeJoinCommand() *cobra.Command          { return linuxOnly("join") }
func newKubeLeaveCommand() *cobra.Command         { return linuxOnly("leave") }
