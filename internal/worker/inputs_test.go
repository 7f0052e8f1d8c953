package worker

import (
	"net/netip"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
)

func TestCanaryIsInItsServicesRecordsOnlyWhenAlone(t *testing.T) {
	at := netip.MustParseAddr("192.0.2.1")
	for want, goodIsReady := range []bool{true, false} {
		replicas := []api.Location{{Service: "web", Addr: at, Ready: goodIsReady}, {Service: "web", Index: 1, Addr: at, Ready: true, Canary: 10}}
		if named := dnsServices([]config.Service{{Name: "web"}}, replicas)[0]; len(named.Ready) != 1 || named.Ready[0].Index != want {
			t.Errorf("%+v gives %+v", replicas, named)
		}
	}
}
