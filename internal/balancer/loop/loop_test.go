package loop

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
)

func running(t *testing.T) *Loop {
	l, err := New(func(shortage.Kind) {})
	if err != nil {
		t.Fatal(err)
	}
	go l.Run()
	t.Cleanup(l.Stop)
	return l
}

type callback func()

func (c callback) Expire()      { c() }
func (c callback) Ready(Events) { c() }

func TestTimersExpireInOrder(t *testing.T) {
	l, random := running(t), rand.New(rand.NewPCG(1, 2))
	timers, delays := make([]Timer, 200), make([]time.Duration, 200)
	var fired []time.Duration
	var last Timer
	done := make(chan struct{})
	l.Call(func() {
		for range 1000 {
			i := random.IntN(len(timers))
			if delays[i] = time.Duration(random.IntN(40)) * time.Millisecond; delays[i] == 0 {
				l.Cancel(&timers[i])
			} else {
				l.Schedule(&timers[i], delays[i], callback(func() { fired = append(fired, delays[i]) }))
			}
		}
		l.Schedule(&last, 50*time.Millisecond, callback(func() { close(done) }))
	})
	<-done
	want := slices.DeleteFunc(slices.Sorted(slices.Values(delays)), func(d time.Duration) bool { return d == 0 })
	if !slices.Equal(fired, want) {
		t.Errorf("got %v, want %v", fired, want)
	}
}

func socketPair(t *testing.T) [2]int {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

func TestEventOfAClosedSocketMissesItsSuccessor(t *testing.T) {
	l, pair, quiet := running(t), socketPair(t), socketPair(t)
	defer unix.Close(quiet[0])
	defer unix.Close(quiet[1])
	var first, second Socket
	done := make(chan struct{})
	l.Call(func() {
		// Both are writable, so their events come in one batch.
		first, _ = l.Adopt(pair[0], callback(func() {
			first.Close()
			second.Close()
			_, _ = l.Watch(quiet[0], unix.EPOLLIN, callback(func() { t.Error("an event was misdelivered") }))
			close(done)
		}))
		second, _ = l.Adopt(pair[1], callback(func() { t.Error("a closed socket had an event") }))
	})
	<-done
	l.Stop()
}

func TestYieldRunsOnceATurn(t *testing.T) {
	l, pair := running(t), socketPair(t)
	defer unix.Close(pair[1])
	var socket Socket
	calls, done := 0, make(chan int)
	l.Call(func() {
		socket, _ = l.Adopt(pair[0], callback(func() {
			calls++
			if calls == 10 {
				socket.Close()
				done <- len(l.again)
				return
			}
			socket.Yield()
			socket.Yield()
		}))
	})
	if queued := <-done; queued != 1 {
		t.Errorf("queued %d times", queued)
	}
}

func TestStoppedLoopBlocksNobody(t *testing.T) {
	l := running(t)
	l.Stop()
	l.Call(func() { t.Error("it ran") })
}

func TestAddressesSurviveTheKernelsForm(t *testing.T) {
	for _, text := range []string{"192.0.2.1:258", "[2001:db8::1]:65280"} {
		raw, _ := encodeAddress(netip.MustParseAddrPort(text))
		if got := decodeAddress(&raw).String(); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
}
