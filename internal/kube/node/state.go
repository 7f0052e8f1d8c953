package node

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/disk"
)

const (
	// StateDir holds what must survive a reboot.
	StateDir = "/var/lib/drover-kubernetes"

	// The kubelet's agent holds one lock, and a worker's `drover run` the other.
	kubeletLock, workerLock = StateDir + "/kubelet.lock", StateDir + "/worker.lock"

	// lastFile has the lastSettings.
	lastFile   = StateDir + "/last.json"
	lastFormat = 1
)

// lastSettings are those with which the kubelet last started, by which Leave finds the runtime and the programs.
type lastSettings struct {
	Format int             `json:"format"`
	Node   config.KubeNode `json:"node"`
}

var errRunning = errors.New("drover already runs a kubelet on this machine")

// lock lasts until the file is closed.
func lock(path string) (*os.File, error) {
	if err := os.MkdirAll(StateDir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		file.Close()
		return nil, errRunning
	}
	return file, nil
}

// save writes a file that is root's alone, and survives a power cut.
func save(path string, data []byte) error {
	return disk.Replace(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// remove deletes a file, if there is one.
func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
