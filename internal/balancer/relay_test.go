package balancer

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lab/labtest"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}

func unacknowledged(conn *net.TCPConn) (n int) {
	setsockopt(conn, func(fd int) (err error) {
		n, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		return err
	})
	return n
}

// bothWays runs a test with the client and the backend in each role.
func bothWays(t *testing.T, test func(t *testing.T, r *rig, a, b *net.TCPConn)) {
	t.Run("client", func(t *testing.T) {
		r, client, server := sides(t)
		test(t, r, client, server)
	})
	t.Run("backend", func(t *testing.T) {
		r, client, server := sides(t)
		test(t, r, server, client)
	})
}

// Readers start late and some give up, so that data waits in pipes and buffers
// that other connections use next.
func TestStreamsArriveIntact(t *testing.T) {
	r := newRig(t, serve(t, func(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, conn) })).start()
	var clients sync.WaitGroup
	for i := range 48 {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		sent, conn := noise(byte(i), 1+random.IntN(8<<20>>(i%4*3))), r.dial()
		clients.Go(func() {
			for rest := sent; len(rest) > 0; {
				n, err := conn.Write(rest[:min(len(rest), 1+random.IntN(200_000))])
				if err != nil {
					return
				}
				rest = rest[n:]
			}
			_ = conn.CloseWrite()
		})
		clients.Go(func() {
			time.Sleep(time.Duration(i) * 5 * time.Millisecond)
			if i%12 == 4 {
				abort(conn)
			} else if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("stream %d: got %d of %d bytes, or others: %v", i, len(got), len(sent), err)
			}
		})
	}
	clients.Wait()
	r.awaitConnections(0)
}

// stall writes until nothing more is taken, and returns how much was.
func stall(conn net.Conn, data []byte) int {
	_ = conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
	n, _ := conn.Write(data)
	return n
}

func TestMoreSlowReadersThanPipes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // one loop
	data, taken := noise(1, 32<<20), make(chan int, 100)
	r := newRig(t, serve(t, func(conn *net.TCPConn) {
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			_ = conn.SetWriteBuffer(64 << 10)
			taken <- stall(conn, data)
		}
	}))
	setsockopt(r.sockets[r.endpoint], func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10) })
	r.start()
	var conns []net.Conn
	for range 40 {
		conn := r.dial()
		must(conn.Write([]byte{0}))
		conns = append(conns, conn)
	}
	sent, received := 0, 0
	for range conns {
		sent += <-taken
	}
	if sent == len(conns)*len(data) {
		t.Fatal("the backend was never held back")
	}
	for _, conn := range conns {
		got := must(io.ReadAll(conn))
		received += len(got)
		if !bytes.HasPrefix(data, got) {
			t.Fatal("the data was damaged")
		}
	}
	if received != sent {
		t.Fatalf("got %d of %d bytes", received, sent)
	}
}

func TestHalfClose(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig, a, b *net.TCPConn) {
		must(io.WriteString(a, "question"))
		_ = a.CloseWrite()
		if got := string(must(io.ReadAll(b))); got != "question" {
			t.Fatalf("got %q", got)
		}
		answer := noise(1, 1<<20)
		go func() {
			_, _ = b.Write(answer)
			b.Close()
		}()
		if got := must(io.ReadAll(a)); !bytes.Equal(got, answer) {
			t.Fatalf("got %d bytes of the answer", len(got))
		}
		r.awaitConnections(0)
	})
}

func TestResetFollowsLastWords(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig, a, b *net.TCPConn) {
		must(io.WriteString(a, "go away"))
		abort(a)
		if got, err := io.ReadAll(b); string(got) != "go away" || !errors.Is(err, unix.ECONNRESET) {
			t.Fatalf("got %q, %v", got, err)
		}
		r.awaitConnections(0)
	})
}

func TestResetReachesAPeerThatDoesNotRead(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig, a, b *net.TCPConn) {
		stall(a, make([]byte, 64<<20))
		abort(a)
		r.awaitConnections(0)
		expectReset(t, b)
	})
}

func TestResetReachesAPeerThatIsStuckWriting(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig, a, b *net.TCPConn) {
		must(a.Write(make([]byte, 400<<10)))
		_ = a.CloseWrite()
		stall(b, make([]byte, 64<<20))
		abort(a)
		r.awaitConnections(0)
	})
}

// A client that writes to a backend that has sent all and closed, as HTTP/2 does
// with window updates, draws a reset. That must not cost it the download.
func TestCompletedStreamSurvivesALateReset(t *testing.T) {
	_, client, server := sides(t)
	data := noise(1, 400<<10)
	must(server.Write(data))
	_ = server.CloseWrite()
	labtest.Eventually(t, "the balancer has it all", func() bool { return unacknowledged(server) == 0 })
	server.Close()
	must(io.WriteString(client, "more, please"))
	time.Sleep(50 * time.Millisecond)
	if got, _ := io.ReadAll(client); !bytes.Equal(got, data) {
		t.Fatalf("got %d of %d bytes", len(got), len(data))
	}
}

func TestConnectionCountsUntilItsDataIsDelivered(t *testing.T) {
	r, client, server := sides(t)
	_ = client.CloseWrite()
	data := noise(1, 400<<10)
	must(server.Write(data))
	server.Close()
	labtest.Consistently(t, 200*time.Millisecond, "it counts", func() bool { return r.status().Connections == 1 })
	if got := must(io.ReadAll(client)); !bytes.Equal(got, data) {
		t.Fatalf("got %d of %d bytes", len(got), len(data))
	}
	r.awaitConnections(0)
}

// Both recv and splice stop short at an urgent mark, with data still queued.
func TestUrgentDataDoesNotStallTheStream(t *testing.T) {
	for _, size := range []int{10, 100 << 10} {
		_, client, server := sides(t)
		data := noise(1, size)
		setsockopt(client, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_CORK, 1) })
		must(client.Write(data))
		setsockopt(client, func(fd int) error { return unix.Send(fd, []byte("!"), unix.MSG_OOB) })
		must(client.Write(data))
		got := make([]byte, 2*size)
		if _, err := io.ReadFull(server, got); err != nil || !bytes.Equal(got, bytes.Repeat(data, 2)) {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
}

func TestIdleTimeout(t *testing.T) {
	const idle = 2 * time.Second
	_, client, server := sides(t, func(r *rig) { r.config.Timeouts.Idle = idle })
	time.Sleep(idle / 8)
	lastWord := time.Now()
	must(client.Write([]byte{0}))
	expectReset(t, client)
	expectReset(t, server)
	if quiet := time.Since(lastWord); quiet < idle {
		t.Fatalf("cut after %s", quiet)
	}
}

func TestIdleConnectionGetsKeepaliveAndStays(t *testing.T) {
	_, client, server := sides(t)
	for _, conn := range []*net.TCPConn{client, server} {
		labtest.Eventually(t, "keepalive is on", func() bool { return peerHasKeepalive(conn) })
	}
	go named("a")(server)
	ask(t, client)
}

// peerHasKeepalive finds the other end of conn among this process's descriptors.
func peerHasKeepalive(conn *net.TCPConn) bool {
	for _, entry := range must(os.ReadDir("/proc/self/fd")) {
		fd := must(strconv.Atoi(entry.Name()))
		peer, _ := unix.Getpeername(fd)
		own, _ := unix.Getsockname(fd)
		if portOf(peer) == conn.LocalAddr().(*net.TCPAddr).Port && portOf(own) == conn.RemoteAddr().(*net.TCPAddr).Port {
			return must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)) == 1
		}
	}
	return false
}

func portOf(address unix.Sockaddr) int {
	if v4, ok := address.(*unix.SockaddrInet4); ok {
		return v4.Port
	}
	return 0
}

func descriptors() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func TestRelayAllocatesNothing(t *testing.T) {
	_, client, server := sides(t)
	message := make([]byte, 100)
	allocations := testing.AllocsPerRun(500, func() {
		must(client.Write(message))
		must(io.ReadFull(server, message))
		must(server.Write(message))
		must(io.ReadFull(client, message))
	})
	if allocations != 0 {
		t.Fatalf("%v allocations a round trip", allocations)
	}
}
