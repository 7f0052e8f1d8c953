package agent

import (
	"testing"
	"time"

	"drover/internal/store/seal"
)

// keepRing, which does not run here, may be waiting for the disk.
func TestTheGatewayHasANewAuthorityBeforeTheNodeSaysItHasCaughtUp(t *testing.T) {
	a := leading(t)
	must(a.kv.Put(t.Context(), ringKey, encode(seal.Ring{}.Add(seal.Outside, a.inputs.Load().Keys))))
	must((&follower{Agent: a, cluster: a.state.Load().Cluster}).read(t.Context()))
	if _, _, _, err := a.authority.Issue("test", nil, time.Now()); err != nil {
		t.Error(err)
	}
}
