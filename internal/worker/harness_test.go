package worker

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/worker/protocol"
)

// A keeper drives a worker that runs in this process, on loopback.
type keeper struct {
	t       *testing.T
	line    protocol.Line
	sockets map[config.Endpoint]syscall.Conn
	bundle  config.Bundle
	setup   protocol.Setup
	front   netip.AddrPort
	ended   chan struct{}
}

func linePair(t *testing.T) (keeper, worker protocol.Line) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	return protocol.NewLine(pair[0]), protocol.NewLine(pair[1])
}

func newKeeper(t *testing.T) *keeper {
	k := &keeper{t: t, sockets: map[config.Endpoint]syscall.Conn{}, ended: make(chan struct{})}
	var own protocol.Line
	k.line, own = linePair(t)
	k.setup = protocol.Setup{Base: "/nonexistent", Private: k.listen(), Inputs: protocol.Inputs{}}
	k.front = k.listen()
	go func() {
		defer close(k.ended)
		if err := serve(context.Background(), slog.New(slog.DiscardHandler), own, true); err != nil {
			t.Errorf("the worker ended with %v", err)
		}
	}()
	t.Cleanup(func() {
		_ = k.line.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // the test may have closed it
		<-k.ended
		k.line.Close()
	})
	return k
}

func (k *keeper) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func (k *keeper) listener() *net.TCPListener {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	k.must(err)
	k.t.Cleanup(func() { listener.Close() })
	return listener
}

// listen opens a socket for the worker.
func (k *keeper) listen() netip.AddrPort {
	listener := k.listener()
	at := netip.MustParseAddrPort(listener.Addr().String())
	k.sockets[config.Endpoint{Protocol: config.TCP, Addr: at}] = listener
	return at
}

// backend answers each line with its name.
func (k *keeper) backend(name string) netip.AddrPort {
	listener := k.listener()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprintln(conn, name)
				}
			}()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

// configure runs a config in which $FRONT is a listener of the keeper's.
func (k *keeper) configure(text string) error {
	for endpoint, socket := range k.sockets {
		raw, err := socket.SyscallConn()
		k.must(err)
		k.must(raw.Control(func(fd uintptr) {
			err = k.line.Send(k.t.Context(), protocol.Header{Op: protocol.Socket, Endpoint: endpoint}, int(fd))
		}))
		k.must(err)
	}
	k.bundle.Main = []byte("cluster: lab\nnodes: 1\nsecret_file: secret\n" + strings.ReplaceAll(text, "$FRONT", k.front.String()))
	// A bad config has no excerpt, and goes whole, as from an earlier release's keeper.
	k.setup.Bundle, k.setup.Excerpt = k.bundle, nil
	if cfg, err := config.Parse(k.bundle, k.setup.Base); err == nil {
		excerpt, err := cfg.Excerpt(k.bundle, k.setup.Base)
		k.must(err)
		k.setup.Bundle, k.setup.Excerpt = config.Bundle{}, &excerpt
	}
	_, err := protocol.Configure.Ask(k.t.Context(), k.line, k.setup)
	return err
}

func ask[Request, Value any](k *keeper, op protocol.Op[Request, Value], request Request) Value {
	k.t.Helper()
	value, err := op.Ask(k.t.Context(), k.line, request)
	k.must(err)
	return value
}

func (k *keeper) encode(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	k.must(err)
	return encoded
}

func (k *keeper) connect() net.Conn {
	conn, err := net.Dial("tcp", k.front.String())
	k.must(err)
	k.t.Cleanup(func() { conn.Close() })
	return conn
}

// answer is the name of the backend behind a connection, or empty.
func answer(conn net.Conn) string {
	fmt.Fprintln(conn)
	name, _ := bufio.NewReader(conn).ReadString('\n') // a client with no backend is reset
	return strings.TrimSpace(name)
}

// reaches connects anew. A client with no backend may be reset before its connect returns.
func (k *keeper) reaches(backend string) bool {
	conn, err := net.Dial("tcp", k.front.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	return answer(conn) == backend
}
