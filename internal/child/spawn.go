// Package child starts the keeper's children, watches them and replaces them.
//
// A child is the same binary under a hidden command. A supervised one reads orders
// from its standard input and writes news to its standard output, a JSON value a line,
// and has a socket for calls. It stops when its input ends.
package child

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Self is this binary, even if an upgrade has put another at its path.
const Self = "/proc/self/exe"

// socketFD is where a child finds its socket.
const socketFD = 3

// Command prepares a child that gets one end of a socket pair, and returns the other.
// The caller closes cmd.ExtraFiles once it has started the child. The kernel kills the
// child when the thread that started it ends.
func Command(binary string, socketType int, args ...string) (cmd *exec.Cmd, socket int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	return &exec.Cmd{
		Path: binary, Args: append([]string{os.Args[0]}, args...), ExtraFiles: []*os.File{os.NewFile(uintptr(pair[1]), "keeper")},
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}, pair[0], nil
}

// Detach starts a child that outlives the keeper, with a socket of the caller's.
func Detach(socket *os.File, args ...string) error {
	cmd := &exec.Cmd{
		Path: Self, Args: append([]string{"drover"}, args...), Dir: "/",
		ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}

// Keeper is a child's first step, on the main thread. It returns the socket to its keeper,
// and leaves to that the signals which a terminal or systemd sends to all of drover's
// processes. A child with a Confinement starts over in here, so what came before runs twice.
func Keeper() (*net.UnixConn, error) {
	if err := confineSelf(); err != nil {
		return nil, fmt.Errorf("confining this process: %w", err)
	}
	conn, err := Conn(socketFD)
	if err != nil {
		return nil, errors.New("this process is started by `drover run`, not by hand")
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	return conn, nil
}

// Orders reads a supervised child's input. The channel closes when the child is to stop.
func Orders[Order any](input io.Reader) <-chan Order {
	orders := make(chan Order)
	go func() {
		defer close(orders)
		for decoder := json.NewDecoder(input); ; {
			var next Order
			if decoder.Decode(&next) != nil {
				return
			}
			orders <- next
		}
	}()
	return orders
}

// Auxiliary is Keeper for a supervised child that the traffic can do without. That is the
// first to go if memory runs out, and makes way for a new one once it is Outdated.
func Auxiliary() (*net.UnixConn, error) {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("500"), 0) // once confined it may not, and need not
	conn, err := Keeper()
	if err == nil && Confined() && !Outdated() {
		go func() {
			for !Outdated() {
				time.Sleep(2 * time.Second)
			}
			os.Exit(exitOutdated)
		}()
	}
	return conn, err
}

// exitOutdated is EX_TEMPFAIL.
const exitOutdated = 75
