package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"drover/internal/api"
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
func openDataDir(path string, lock int) (*dataDir, error) {
	path, err := filepath.Abs(path)
	if err != nil || lock >= 0 {
		return &dataDir{path: path, lock: lock}, err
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
		listener, err := api.Listen(d.path)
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
}

var errNewerFormat = errors.New("from a newer drover")

func (d *dataDir) readState() (s state, err error) {
	path := filepath.Join(d.path, stateFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return state{}, fmt.Errorf("%s is damaged, so the node counts as not drained; drain or resume it: %w", path, err)
	}
	if s.Format > stateFormat {
		return s, fmt.Errorf("%s has format %d, %w; this one reads up to %d", path, s.Format, errNewerFormat, stateFormat)
	}
	return s, nil
}

func (d *dataDir) writeState(s state) error {
	s.Format = stateFormat
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(d.path, stateFile), append(data, '\n'), 0o600, renameio.WithTempDir(d.path))
}
