package e2e

import (
	"fmt"
	"testing"

	"drover/internal/lab/labtest"
)

// The deaf node takes the address, as it hears hosts on the service network, and reaches no
// backend. Of three nodes the holder stays. Of two it yields, and takes the address back.
func TestNodeThatHearsNoPeerLeavesTheClientsToOneThatServes(t *testing.T) {
	for _, size := range []int{2, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			s := prepareServiceLAN(t, size, "203.0.113.100")
			s.start()
			holder := s.servedBy(s.nodes...)
			s.settle()
			deaf := s.except(holder)[0]
			deaf.Nft("table inet deaf { chain input { type filter hook input priority 0; iif != lo ip saddr 198.51.100.0/24 drop; }; }")
			labtest.Eventually(t, "the deaf node to take the address", func() bool { return deaf.Has(s.ip) })
			s.warns(deaf, "a member answers for")
			s.servedBy(holder)

			deaf.Nft("delete table inet deaf")
			deaf.awaitRelease(s.ip)
			s.servedBy(holder)
		})
	}
}
