package shortage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDrawnPortsAreThoseThatTheKernelMayUse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		low := 65000 + random.IntN(500)
		r := Range{span: span{low, min(low+random.IntN(100), 65535)}, readAt: time.Now().Add(time.Hour)}
		var words []string
		allowed := map[int]bool{}
		for port := r.low; port <= r.high; port++ {
			allowed[port] = true
		}
		for at := low - 10; at < r.high && random.IntN(4) > 0; at += 10 + random.IntN(20) {
			word, last := fmt.Sprint(at), at+random.IntN(8)
			if last > at {
				word += fmt.Sprint("-", last)
			}
			words = append(words, word)
			for port := at; port <= last; port++ {
				delete(allowed, port)
			}
		}
		r.reserved = parseSpans(strings.Join(words, ",") + "\n")
		if r.Size() != len(allowed) {
			t.Fatalf("%v less %v: %d ports, want %d", r.span, words, r.Size(), len(allowed))
		}
		for range 100 {
			port, ok := r.draw(1, 2)
			if ok && (!allowed[int(port)] || !slices.Contains([]int{1, 2}, (int(port)-low)%4)) {
				t.Fatalf("%v less %v: drew %d", r.span, words, port)
			}
		}
	}
}
