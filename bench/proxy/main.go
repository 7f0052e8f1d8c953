// Command proxy measures drover's balancer beside HAProxy, in one sealed lab.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"drover/internal/lab"
)

type options struct {
	binary      string
	runs        int
	length      time.Duration
	connections int
	size        int64
	names       []string
}

func main() {
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "proxy:", err)
		os.Exit(2)
	}
	status, err := lab.Isolate(os.Stdout, os.Stderr, func(dir string) int {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		if err := measureAll(ctx, dir, o); err != nil {
			fmt.Fprintln(os.Stderr, "proxy:", err)
			return 1
		}
		return 0
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "proxy:", err)
		status = 1
	}
	os.Exit(status)
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.binary, "drover", cmp.Or(os.Getenv("DROVER"), "bin/drover"), "the binary to measure")
	flag.IntVar(&o.runs, "runs", 21, "runs of each rate, for each proxy")
	flag.DurationVar(&o.length, "length", time.Second, "of a run, in whole seconds")
	flag.IntVar(&o.connections, "connections", 64, "that the load generator keeps busy")
	flag.Int64Var(&o.size, "size", 2<<30, "of each transfer, in bytes")
	known := []string{transfersName}
	for _, r := range rates() {
		known = append(known, r.name)
	}
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: proxy [flags] [MEASURE]...\n\nMeasures: %v; the default is all.\n\n", known)
		flag.PrintDefaults()
	}
	flag.Parse()
	if o.names = flag.Args(); len(o.names) == 0 {
		o.names = known
	}
	for _, name := range o.names {
		if !slices.Contains(known, name) {
			return o, fmt.Errorf("no measure is named %q; -help lists them", name)
		}
	}
	if o.runs < 1 || o.length < time.Second || o.connections < 1 || o.size < 1 {
		return o, errors.New("-runs, -connections and -size must be at least 1, and -length at least 1s")
	}
	if _, err := os.Stat(o.binary); err != nil {
		return o, fmt.Errorf("%w; build it with: go build -o bin/drover ./cmd/drover", err)
	}
	o.binary, err = filepath.Abs(o.binary)
	return o, err
}

func measureAll(ctx context.Context, dir string, o options) (err error) {
	r := &rig{options: o}
	if r.lab, err = lab.New(dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.lab.Close()) }()
	if err := r.start(ctx); err != nil {
		return err
	}
	if slices.Contains(o.names, transfersName) {
		if err := r.transfers(ctx); err != nil {
			return err
		}
	}
	return r.compare(ctx, slices.DeleteFunc(rates(), func(r rate) bool { return !slices.Contains(o.names, r.name) }))
}
