// Command drover keeps a cluster answering when any of its machines fails.
package main

import (
	"context"
	"os"
	"runtime"

	"drover/internal/cli"
)

// The keeper starts its children and its successor from the main thread.
func init() { runtime.LockOSThread() }

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}
