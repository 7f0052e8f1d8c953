package torture

import (
	"bytes"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
)

// A journal reads a node's output from a pipe, as journald does, and keeps it in a file.
type journal struct {
	pipe  *os.File // the end that the node writes to
	path  string
	stuck sync.Mutex // held while the reader is stuck
	// dumped is set once a fault has had a process print its stacks.
	dumped bool
}

func newJournal(path string) (*journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	j := &journal{pipe: w, path: path}
	go func() {
		defer file.Close()
		defer r.Close()
		for buf := make([]byte, 4096); ; {
			n, err := r.Read(buf)
			if err != nil {
				return
			}
			j.stuck.Lock()
			_, _ = file.Write(bytes.ReplaceAll(buf[:n], []byte{0}, nil)) // a log with holes fails no invariant
			j.stuck.Unlock()
		}
	}()
	return j, nil
}

// jam stops the reader, and fills the pipe with zeros, which the file does not get.
func (j *journal) jam() (free func() error) {
	j.stuck.Lock()
	filled := make(chan error, 1)
	go func() {
		_, err := j.pipe.Write(make([]byte, 2<<20)) // more than a pipe may hold
		filled <- err
	}()
	return func() error {
		j.stuck.Unlock()
		return <-filled
	}
}

func (j *journal) text() string {
	text, _ := os.ReadFile(j.path) // newJournal has made it
	return string(text)
}

// How Go's runtime and its HTTP server begin to report a crash.
var crashReport = regexp.MustCompile(`panic: |panic serving|fatal error: |\nSIG(SEGV|BUS|ILL|FPE|ABRT|TRAP):`)

// showsCrash excuses etcd, which ends with a panic when its disk is full.
func (j *journal) showsCrash() bool {
	text := j.text()
	if !strings.Contains(text, "\ngoroutine ") || strings.Contains(text, "no space left") {
		return false
	}
	return !j.dumped || crashReport.MatchString(text)
}
