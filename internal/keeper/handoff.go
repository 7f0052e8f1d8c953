package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"drover/internal/admin"
	"drover/internal/config"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/journal"
	"drover/internal/keeper/revisions"
	"drover/internal/keeper/workers"
	"drover/internal/kube/lb"
	"drover/internal/mesh"
	"drover/internal/notice"
)

const (
	// handoffVariable names the descriptor from which a keeper reads its handoff.
	handoffVariable = "DROVER_HANDOFF"
	// handoffFormat rises only when a change cannot be made by adding fields.
	handoffFormat = 1
)

// handoff is what a keeper leaves to the one that it executes. Plain numbers are
// file descriptors.
type handoff struct {
	Format     int               `json:"format"`
	Binary     string            `json:"binary"` // the path that upgrades look at
	Args       []string          `json:"args"`
	ID         mesh.ID           `json:"id"`
	Bundle     config.Bundle     `json:"bundle"`
	Secret     []byte            `json:"secret"`
	Accepted   [][]byte          `json:"accepted,omitempty"` // further secrets
	Revision   revisions.State   `json:"revision"`
	Memory     *revisions.Memory `json:"memory,omitempty"`
	SecretFile string            `json:"secret_file,omitempty"`
	Events     []notice.Event    `json:"events"`
	Lock       int               `json:"lock"`
	Control    int               `json:"control"`
	Workers    *workers.Handoff  `json:"workers"`
	Floating   *floating.Handoff `json:"floating"`
	Upgrades   int               `json:"upgrades"`
	Version    string            `json:"version"`  // of the keeper that made it
	Previous   int               `json:"previous"` // its binary, to go back to
	Admin      *admin.Handoff    `json:"admin,omitempty"`
	Kubernetes lb.Snapshot       `json:"kubernetes,omitzero"`
	// Failure is why the new keeper did not start, when it has gone back.
	Failure string `json:"failure,omitempty"`
}

func (h *handoff) fds() []int {
	return append(h.Workers.FDs(), h.Lock, h.Control, h.Floating.Table, h.Admin.Descriptor(), h.Previous)
}

// failure says why the upgrade was undone, if it was.
func (h *handoff) failure() string {
	if h.Failure == "" {
		return ""
	}
	return "the new binary failed to start, so the old keeper serves on: " + h.Failure
}

// inherit sets whether descriptors stay open across an exec.
func inherit(fds []int, keep bool) {
	flags := unix.FD_CLOEXEC
	if keep {
		flags = 0
	}
	for _, fd := range fds {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flags) // fails for -1, which stands for none
	}
}

// exec replaces the process with the binary at path. It returns only on failure.
func (h *handoff) exec(path string) error {
	fd, err := unix.MemfdCreate("handoff", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "handoff")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(h); err != nil {
		return err
	}
	// No check command may be started meanwhile, and get these too.
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	fds := append(h.fds(), fd)
	inherit(fds, true)
	defer inherit(fds, false)
	return syscall.Exec(path, h.Args, append(os.Environ(), fmt.Sprintf("%s=%d", handoffVariable, fd)))
}

// takeHandoff returns nil on a fresh start.
func takeHandoff() (*handoff, error) {
	value, ok := os.LookupEnv(handoffVariable)
	if !ok {
		return nil, nil
	}
	os.Unsetenv(handoffVariable)
	fd, err := strconv.Atoi(value)
	if err != nil {
		return nil, fmt.Errorf("%s is drover's own, and must not be set", handoffVariable)
	}
	file := os.NewFile(uintptr(fd), "handoff")
	defer file.Close()
	h := &handoff{}
	if err := json.NewDecoder(io.NewSectionReader(file, 0, 1<<40)).Decode(h); err != nil {
		return nil, fmt.Errorf("reading the previous keeper's handoff: %w", err)
	}
	if h.Workers == nil || h.Floating == nil {
		return nil, errors.New("the previous keeper's handoff is incomplete")
	}
	inherit(h.fds(), false)
	if h.Format != handoffFormat {
		return h, fmt.Errorf("it reads handoffs of format %d, not %d", handoffFormat, h.Format)
	}
	return h, nil
}

// accept closes what is needed only to go back.
func (h *handoff) accept() {
	if h != nil {
		unix.Close(h.Previous)
		unix.Close(h.Control)
	}
}

// goBack executes the previous keeper again, as this one cannot start. With none
// to go back to, it returns why.
func (h *handoff) goBack(log *journal.Log, why error) error {
	if h == nil || h.Failure != "" {
		return why
	}
	log.Flush()
	h.Failure = why.Error()
	return errors.Join(why, h.exec(fmt.Sprintf("/proc/self/fd/%d", h.Previous)))
}
