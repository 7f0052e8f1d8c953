package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
)

// reapServers does an init's job for PostgreSQL, whose orphans fall to this process.
// Patroni takes a zombie for a running server, and waits for its end for ever.
func reapServers(ctx context.Context) {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	defer signal.Stop(ended)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ended:
		}
		files, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is sound
		for _, file := range files {
			if name, _ := os.ReadFile(file); string(name) == "postgres\n" {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // most run on, or have another parent
			}
		}
	}
}
