package workers

import (
	"net/netip"
	"testing"

	"drover/internal/config"
	"drover/internal/netfilter"
)

func TestFaultEndsWithTheNATRuleThatCausedIt(t *testing.T) {
	web := config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("198.51.100.100:80")}
	front := config.Address{Name: "front", IPs: []netip.Addr{web.Addr.Addr()}}
	s := &Supervisor{
		opts: Options{Changed: func() {}}, cfg: &config.Config{}, written: []config.Listen{{Endpoint: web}},
		uses: map[string]use{}, held: front.IPs,
	}
	s.setCaptures(map[config.Endpoint]netfilter.Capture{web: {}})
	for range misroutedAfter {
		s.judge(web, nil, s.nat.explain(web, nil))
	}
	if h := s.Health(front); h.Misrouted == "" || !h.Captured {
		t.Fatalf("with the rule: %+v", h)
	}
	s.setCaptures(nil)
	if h := s.Health(front); h.Misrouted != "" || h.Captured {
		t.Errorf("without it: %+v", h)
	}
}
