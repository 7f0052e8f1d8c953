package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"syscall"

	"drover/internal/disk"
)

// SocketName is the control socket's file in the data folder.
const SocketName = "drover.sock"

// ErrNotRunning means that no node has the data folder.
var ErrNotRunning = errors.New("no drover is running")

func dial(ctx context.Context, dataDir string) (net.Conn, error) {
	conn, err := disk.Dial(ctx, filepath.Join(dataDir, SocketName))
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w with the data folder %s; start one with `drover run`, or name its folder with --data", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use the data folder %s; run this as the user that drover runs as, usually root", dataDir)
	}
	return conn, err
}
