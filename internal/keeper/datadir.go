package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/notice"
)

// dataDir is the folder under which a node writes, locked against a second
// keeper.
type dataDir struct {
	path string
	lock int
	// warnings are the faults that the node started in spite of. A failing disk
	// must not stop the traffic.
	warnings notice.Warnings
}

func (d *dataDir) trouble(log *slog.Logger, err error) {
	log.Warn("the data folder is faulty", "error", err)
	d.warnings.Add(notice.DataFolder, "%v", err)
}

// openDataDir takes the lock, unless a predecessor left its descriptor.
func openDataDir(path string, lock int) (_ *dataDir, err error) {
	if lock >= 0 {
		return &dataDir{path: path, lock: lock}, nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder (--data names another): %w", err)
	}
	// Locking the folder itself needs no free space.
	if lock, err = unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("opening the data folder %s: %w", path, err)
	}
	if err := unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another drover is running with the data folder %s", path)
	} else if err != nil {
		return nil, fmt.Errorf("locking the data folder %s: %w", path, err)
	}
	return &dataDir{path: path, lock: lock}, nil
}

// listen opens the control socket, unless a predecessor left its descriptor.
func (d *dataDir) listen(fd int) (*net.UnixListener, error) {
	if fd < 0 {
		listener, err := disk.Listen(filepath.Join(d.path, api.SocketName))
		if err != nil {
			return nil, fmt.Errorf("opening the control socket: %w", err)
		}
		return listener, nil
	}
	// The descriptor stays open, in case the upgrade must be undone.
	spare, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(spare), api.SocketName)
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, fmt.Errorf("taking over the control socket: %w", err)
	}
	return listener.(*net.UnixListener), nil
}

func (d *dataDir) close() {
	os.Remove(filepath.Join(d.path, api.SocketName))
	unix.Close(d.lock)
}

const (
	stateFile   = "node.json"
	stateFormat = 1
)

// state is what an operator has told this node, which outlasts a restart.
type state struct {
	Format  int  `json:"format"`
	Drained bool `json:"drained"`
	// Evicting says that the drain waits for Kubernetes' pods to leave.
	Evicting bool `json:"evicting,omitempty"`
	// Cordoned says that Kubernetes has yet to hear of a resume.
	Cordoned bool `json:"cordoned,omitempty"`
}

// stopsReplicas is false while pods leave, as that takes the kubelet, and perhaps the control plane.
func (s state) stopsReplicas() bool { return s.Drained && !s.Evicting }

// readState fails only for a file that a newer drover wrote. Other faults are warnings.
func (d *dataDir) readState(log *slog.Logger) (s state, err error) {
	err = disk.Load(filepath.Join(d.path, stateFile), stateFormat, &s)
	if err != nil && !errors.Is(err, disk.ErrNewer) {
		d.trouble(log, fmt.Errorf("the node counts as not drained, as a file is damaged; drain or resume it: %w", err))
		return s, nil
	}
	return s, err
}

func (d *dataDir) writeState(s state) error {
	s.Format = stateFormat
	return disk.Save(filepath.Join(d.path, stateFile), s)
}
