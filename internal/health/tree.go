package health

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// maxSweeps bounds the search for a tree that keeps growing.
const maxSweeps = 32

// killTree kills a session leader, its session, and their descendants in other
// sessions. All are stopped before any is killed: a stopped process cannot
// fork, and a dead one no longer shows whose parent it was.
//
// Errors from kill are dropped, since a process may end at any moment.
func killTree(leader int) {
	_ = syscall.Kill(-leader, syscall.SIGSTOP)
	tree := map[int]bool{leader: true}
	for range maxSweeps {
		before := len(tree)
		for _, p := range processes() {
			if !tree[p.pid] && (p.session == leader || tree[p.parent]) {
				tree[p.pid] = true
				_ = syscall.Kill(p.pid, syscall.SIGSTOP)
			}
		}
		if len(tree) == before {
			break
		}
	}
	for pid := range tree {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	_ = syscall.Kill(-leader, syscall.SIGKILL)
}

type process struct{ pid, parent, session int }

// processes lists what /proc shows. It is empty if /proc belongs to another PID
// namespace, whose numbers mean other processes.
func processes() []process {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // a partial list is still of use
	var list []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue
		}
		// proc_pid_stat(5): "pid (name) state ppid pgrp session", and the name
		// may hold any character.
		fields := string(stat[bytes.LastIndexByte(stat, ')')+1:])
		p, state, group := process{pid: pid}, "", 0
		if _, err := fmt.Sscan(fields, &state, &p.parent, &group, &p.session); err == nil {
			list = append(list, p)
		}
	}
	return list
}
