// Package harness is the frame of the commands under bench.
package harness

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"drover/internal/lab"
)

// Env is what a benchmark is given.
type Env struct {
	Drover string // the binary's absolute path
	Dir    string // a scratch folder
}

var binary = flag.String("drover", cmp.Or(os.Getenv("DROVER"), "bin/drover"), "the binary to measure")

// Main calls run cut off from the machine's network, and exits. Call it after
// flag.Parse, and before anything that has an effect: see lab.Isolate.
func Main(run func(context.Context, Env) error) {
	drover, err := filepath.Abs(*binary)
	if err == nil {
		_, err = os.Stat(drover)
	}
	if err != nil {
		Misused(fmt.Errorf("%w; build it with: CGO_ENABLED=0 go build -o bin/drover ./cmd/drover", err))
	}
	status, err := lab.Isolate(os.Stdout, os.Stderr, func(dir string) int {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return report(run(ctx, Env{Drover: drover, Dir: dir}))
	})
	os.Exit(max(status, report(err)))
}

// Misused reports wrong usage, and exits.
func Misused(err error) {
	report(err)
	os.Exit(2)
}

func report(err error) (status int) {
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
	return 1
}
