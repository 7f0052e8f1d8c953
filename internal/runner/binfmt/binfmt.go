// Package binfmt says why the kernel would not execute a file, without running it.
// What it cannot judge, it lets pass.
package binfmt

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// headSize is how much of a file the kernel looks at.
const headSize = 256

// Machine is this machine, as a process would find it.
type Machine struct {
	Path  string // its PATH; empty: unknown
	depth int    // of interpreters
}

// IsProgram reports whether a file's content is a script's or a binary's.
func IsProgram(content []byte) bool {
	return bytes.HasPrefix(content, []byte("#!")) || bytes.HasPrefix(content, []byte(elf.ELFMAG))
}

// NoExec reports whether a path is on a mount from which nothing can be executed.
func NoExec(path string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(path, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0
}

// Refusal puts into words why exec.LookPath has refused a path.
func Refusal(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it does not exist")
	case !errors.Is(err, fs.ErrPermission):
		return err
	case NoExec(path):
		return errors.New("its file system is mounted noexec")
	}
	return errors.New("it is not executable")
}

// CheckFile judges a file of the machine.
func (m Machine) CheckFile(path string) error {
	if _, err := exec.LookPath(path); err != nil {
		return Refusal(path, errors.Unwrap(err))
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil //nolint:nilerr // a binary need not be readable
	}
	defer file.Close()
	return m.Check(path, file)
}

// Check judges a file's content.
func (m Machine) Check(name string, content io.ReaderAt) error {
	head := make([]byte, headSize)
	size, _ := content.ReadAt(head, 0) // it may be shorter
	var err error
	switch head = head[:size]; {
	case bytes.HasPrefix(head, []byte("#!")):
		line, _, _ := strings.Cut(string(head[2:]), "\n")
		err = m.checkScript(line)
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		err = checkBinary(content)
	case bytes.HasPrefix(head, []byte("\ufeff#!")):
		err = errors.New("it has a byte order mark before its #!; save it without one")
	default:
		err = errors.New("it is no binary for Linux, and has no first line such as #!/bin/sh")
	}
	if err != nil && registered(name, head) {
		return nil
	}
	return err
}

// checkScript judges what follows #!.
func (m Machine) checkScript(line string) error {
	const deepest = 4 // execve(2)
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	m.depth++
	switch {
	case len(words) == 0:
		return errors.New("its #! names no interpreter")
	case strings.HasSuffix(words[0], "\r"), len(words) == 2 && filepath.Base(words[0]) == "env" && strings.HasSuffix(line, "\r"):
		return errors.New("its lines end in CRLF; save it with LF")
	case !filepath.IsAbs(words[0]) || m.depth > deepest:
		return nil
	}
	if err := m.CheckFile(words[0]); err != nil {
		return fmt.Errorf("its interpreter is %s, and %w", words[0], err)
	}
	if filepath.Base(words[0]) == "env" && len(words) == 2 && !strings.ContainsAny(words[1], "/=") && words[1][0] != '-' && !m.inPath(words[1]) {
		return fmt.Errorf("its interpreter %s is not in its PATH", words[1])
	}
	return nil
}

func (m Machine) inPath(name string) bool {
	return m.Path == "" || slices.ContainsFunc(filepath.SplitList(m.Path), func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, name))
		return err == nil || !filepath.IsAbs(dir)
	})
}

// native are the binaries that a kernel may run, by the architecture of this program.
var native = map[string][]elf.Machine{"amd64": {elf.EM_X86_64, elf.EM_386}, "arm64": {elf.EM_AARCH64, elf.EM_ARM}}

func checkBinary(content io.ReaderAt) error {
	binary, err := elf.NewFile(content)
	if err != nil {
		return nil //nolint:nilerr // the kernel reads less of it, and may be content
	}
	if machines := native[runtime.GOARCH]; machines != nil && !slices.Contains(machines, binary.Machine) {
		return fmt.Errorf("it is built for the architecture %s, and this machine's is %s", architecture(binary.Machine), architecture(machines[0]))
	}
	for _, segment := range binary.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		text, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax)) // an empty name is not judged
		loader := strings.TrimRight(string(text), "\x00")
		if _, err := os.Stat(loader); filepath.IsAbs(loader) && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its loader %s does not exist, so it is built for another system", loader)
		}
	}
	return nil
}

// architecture is close to what uname prints.
func architecture(m elf.Machine) string {
	return strings.ToLower(strings.TrimPrefix(m.String(), "EM_"))
}
