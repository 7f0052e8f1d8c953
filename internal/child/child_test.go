package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	roleVariable = "CHILD_TEST_ROLE"
	patience     = time.Minute
)

// TestMain is the child too. That tells its PID, again and again, and obeys its one order.
func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		os.Exit(m.Run())
	}
	if role == "keeper" || role == "confined" {
		playConfinement(role)
	}
	calls, err := Keeper()
	if err != nil {
		os.Exit(2)
	}
	var order string
	if json.NewDecoder(os.Stdin).Decode(&order) != nil {
		os.Exit(0)
	}
	fmt.Fprintln(calls, order)
	fmt.Println(os.Getpid())
	if role == "crash" {
		fmt.Fprint(os.Stderr, "its last words")
		os.Exit(1)
	}
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			fmt.Println(os.Getpid())
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
	if role == "stubborn" {
		time.Sleep(time.Hour)
	}
}

type rig struct {
	*Supervisor[int]
	t       *testing.T
	started chan int    // each child's PID
	called  chan string // what each has said on its socket
	ends    chan End
	stop    func()
}

func supervise(t *testing.T, role string, silence time.Duration) *rig {
	t.Parallel()
	r := &rig{t: t, started: make(chan int, 100), called: make(chan string, 100), ends: make(chan End, 100)}
	last := 0
	r.Supervisor = NewSupervisor(Options[int]{
		Env: []string{roleVariable + "=" + role}, Silence: silence, Grace: 100 * time.Millisecond, Linger: time.Hour,
		Talk: func(_ context.Context, orders *json.Encoder, calls *net.UnixConn) {
			var echo string
			_ = orders.Encode("hello")
			_, _ = fmt.Fscanln(calls, &echo)
			r.called <- echo
		},
		Hear: func(_ context.Context, pid int) {
			if pid != last {
				last = pid
				r.started <- pid
			}
		},
		Ended: func(end End) { r.ends <- end },
		ReadLog: func(log io.Reader) string {
			said, _ := io.ReadAll(log)
			return string(said)
		},
	})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Run(ctx)
	}()
	r.stop = func() {
		cancel()
		next(t, done)
	}
	t.Cleanup(r.stop)
	r.Want(true)
	return r
}

func next[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("nothing happened")
	}
	return value
}

func (r *rig) isGone(pid int) {
	r.t.Helper()
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		r.t.Errorf("the child is still there: %v", err)
	}
}

func TestACrashIsCountedAndExplained(t *testing.T) {
	r := supervise(t, "crash", patience)
	for crashes := 1; crashes <= 3; crashes++ {
		if end := next(t, r.ends); end != (End{Reason: "its last words", Crashes: crashes}) {
			t.Fatalf("end %d is %+v", crashes, end)
		}
	}
}

func TestAKilledChildIsReplacedAndHasNotCrashed(t *testing.T) {
	r := supervise(t, "steady", patience)
	if echo := next(t, r.called); echo != "hello" {
		t.Errorf("its order came back as %q", echo)
	}
	_ = syscall.Kill(next(t, r.started), syscall.SIGKILL)
	if end := next(t, r.ends); end != (End{Reason: "signal: killed"}) {
		t.Errorf("its end is %+v", end)
	}
	next(t, r.started)
}

func TestAFrozenChildIsReplaced(t *testing.T) {
	r := supervise(t, "steady", 3*time.Second)
	pid := next(t, r.started)
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	if end := next(t, r.ends); end.Asked || !strings.Contains(end.Reason, "did not answer") {
		t.Errorf("its end is %+v", end)
	}
	next(t, r.started)
	r.isGone(pid)
}

func TestACancelEndsEvenAChildThatDoesNotStop(t *testing.T) {
	r := supervise(t, "stubborn", patience)
	pid := next(t, r.started)
	r.Want(false) // which alone would let it linger
	r.stop()
	if end := next(t, r.ends); !end.Asked {
		t.Errorf("its end is %+v", end)
	}
	for began := time.Now(); syscall.Kill(pid, 0) == nil && time.Since(began) < patience; {
		time.Sleep(10 * time.Millisecond)
	}
	r.isGone(pid)
}

func TestNoChildRunsDuringAPauseOrWhileUnwanted(t *testing.T) {
	r := supervise(t, "steady", patience)
	pid, failure := next(t, r.started), errors.New("failure")
	err := r.Without(t.Context(), func() error {
		r.isGone(pid)
		return failure
	})
	if end := next(t, r.ends); !errors.Is(err, failure) || !end.Asked {
		t.Errorf("it gives %v, and the end %+v", err, end)
	}

	pid = next(t, r.started)
	r.Want(false)
	if end := next(t, r.ends); !end.Asked {
		t.Errorf("its end is %+v", end)
	}
	r.isGone(pid)
	r.Want(true)
	next(t, r.started)
}

func TestThePauseGrowsToItsLimitAndIsForgotten(t *testing.T) {
	var r row
	for _, want := range []time.Duration{200, 400, 800, 1600, 3200, 6400, 6400} {
		r.add(ending{crashed: true}, time.Second)
		if r.pause != want*time.Millisecond {
			t.Fatalf("the pause is %v, want %d ms", r.pause, want)
		}
	}
	if end := r.add(ending{crashed: true}, time.Hour); r.pause != firstPause || end.Crashes != 1 {
		t.Errorf("after a long life: %+v", r)
	}
}
