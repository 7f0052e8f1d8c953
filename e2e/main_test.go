// Package e2e tests the drover binary as its users meet it, in sealed labs.
// docs/testing.md explains how to run these tests and how to add one.
package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	_ "drover/internal/cli" // so that a change to the product voids Go's cached results
	"drover/internal/lab"
	"drover/internal/lab/podlab"
	"drover/internal/lab/torture"
)

// sideBySide is how many tests run at once without -parallel. They mostly wait.
const sideBySide = "4"

// binary is the drover under test.
func binary() string { return os.Getenv("DROVER") }

func TestMain(m *testing.M) {
	torture.ActAsReplica()
	if role := os.Getenv(replicaRole); role != "" {
		fmt.Fprintln(os.Stderr, actAsReplica(role))
		os.Exit(1)
	}
	status, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func runTests(m *testing.M) (int, error) {
	if err := flag.Set("test.parallel", sideBySide); err != nil {
		return 1, err
	}
	if binary() == "" {
		dir, err := os.MkdirTemp("", "drover-build")
		if err != nil {
			return 1, err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if err := build(filepath.Join(dir, "drover")); err != nil {
			return 1, err
		}
	}
	if err := findPrevious(); err != nil {
		return 1, err
	}
	if _, err := podlab.StartJanitor(); err != nil {
		return 1, err
	}
	// Isolation leaves no process or file behind, even after a panic or a timeout.
	status, err := lab.Isolate(os.Stdout, os.Stderr, func(string) int { return m.Run() })
	if errors.Is(err, lab.ErrNoNamespaces) {
		return m.Run(), nil // each test then says why it cannot run
	}
	return status, err
}

func build(path string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "drover/cmd/drover")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build drover: %w\n%s", err, out)
	}
	return os.Setenv("DROVER", path)
}
