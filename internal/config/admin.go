package config

import (
	"io/fs"
	"strconv"
	"strings"

	"drover/internal/escape"
)

// maxSocketPath is what a socket address holds.
const maxSocketPath = 107

// AdminSocket is a Unix socket that takes HAProxy's commands.
type AdminSocket struct {
	Path     string // absolute; empty: no socket
	Mode     fs.FileMode
	Group    string // a name or a number; empty: the keeper's
	ReadOnly bool
}

func (d *decoder) adminSocket(v value) {
	if !v.given() {
		return
	}
	socket, pathAt := AdminSocket{Mode: 0o600}, v
	if v.is(mapNode) {
		f := v.fields("")
		pathAt = f.require("path")
		socket.Group = f.get("group").name()
		socket.ReadOnly = f.get("read_only").boolean(false)
		modeAt := f.get("mode")
		socket.Mode = modeAt.fileMode(socket.Mode)
		if socket.Mode&0o002 != 0 && !socket.ReadOnly {
			modeAt.warnf("lets every user of a node drain backends in the whole cluster; set read_only, or use a group")
		}
		f.done()
	}
	path, ok := pathAt.scalar("the path of a socket")
	if !ok {
		return
	}
	if socket.Path = d.resolve(path); len(socket.Path) > maxSocketPath || strings.ContainsRune(path, 0) {
		pathAt.errorf("%s cannot be a socket: its path has at most %d bytes, and no NUL", escape.Quote(socket.Path), maxSocketPath)
	}
	d.cfg.AdminSocket = socket
}

func (v value) fileMode(fallback fs.FileMode) fs.FileMode {
	const want = "permissions in octal, such as 660"
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil {
		v.mismatch(want)
		return fallback
	}
	return fs.FileMode(mode)
}
