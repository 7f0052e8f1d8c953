package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/traffic"
)

func idle(ctx context.Context, r *rig) (string, error) {
	const settle, window = 15 * time.Second, time.Minute
	if err := r.install(3, false, serving); err != nil {
		return "", err
	}
	// Nodes that ran one file would share its pages, and each count a third.
	program, err := os.ReadFile(r.binary)
	for _, n := range r.nodes {
		n.Binary = n.Dir() + "/drover"
		err = errors.Join(err, os.WriteFile(n.Binary, program, 0o700))
	}
	backend, failed := traffic.Serve(r.client, ":8080")
	if err := errors.Join(err, failed); err != nil {
		return "", err
	}
	defer backend.Close()
	status, err := r.whole(ctx)
	if err != nil {
		return "", err
	}
	time.Sleep(settle)
	before := make([]map[string]lab.Usage, len(r.nodes))
	for i, n := range r.nodes {
		if before[i], err = n.Usage(); err != nil {
			return "", err
		}
	}
	time.Sleep(window)
	result := "led by " + status.Store.Leader
	for i, n := range r.nodes {
		after, err := n.Usage()
		if err != nil {
			return "", err
		}
		result += "\n  " + n.Name
		for _, name := range []string{lab.AllProcesses, "drover", "drover-worker", "drover-store"} {
			result += fmt.Sprintf("  %s %.0f MB %.2f%%", name, float64(after[name].Memory)/1e6, 100*(after[name].CPU-before[i][name].CPU).Seconds()/window.Seconds())
		}
	}
	return result, nil
}
