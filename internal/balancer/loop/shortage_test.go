package loop

import (
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lab/labtest"
)

// retrier sends one more byte at its third try, which gets the write past the filter.
type retrier struct {
	Socket
	tries int
}

func (r *retrier) Ready(events Events) {
	r.Note(events)
	if !r.Flush() && !r.Failed() {
		r.tries++
		if r.tries == 3 {
			r.Send([]byte{0})
		}
	}
}

func TestWriteThatLacksMemoryIsRepeated(t *testing.T) {
	const size = 1237 // no other test writes as much at once
	if err := labtest.FailCall(unix.SYS_SENDTO, 2, size, unix.ENOBUFS); err != nil {
		labtest.Unavailable(t, "seccomp: "+err.Error())
	}
	l, pair, r := running(t), socketPair(t), &retrier{}
	l.Call(func() {
		r.Socket, _ = l.Adopt(pair[0], r) // or else nothing arrives
		r.Send(make([]byte, size))
	})
	defer l.Call(r.Close)
	peer := os.NewFile(uintptr(pair[1]), "")
	defer peer.Close()
	_ = peer.SetDeadline(time.Now().Add(labtest.Patience))
	if _, err := io.ReadFull(peer, make([]byte, size+1)); err != nil {
		t.Fatal(err)
	}
}
