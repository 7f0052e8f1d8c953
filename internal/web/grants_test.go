package web

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/child"
	"drover/internal/config"
)

func TestTheKeeperAnswersOnlyWhatTheSettingsCallFor(t *testing.T) {
	admins, viewers := someSettings(), someSettings()
	viewers.Dashboard.Users = viewers.Dashboard.Users[1:]
	all := map[string]Settings{
		"metrics": {Web: config.Web{Metrics: &config.Metrics{}}}, "webhook": {Web: config.Web{Webhook: &config.Webhook{}}},
		"viewers": viewers, "admins": admins, "nothing": {},
	}
	for route, allowed := range map[string]string{
		"GET /v1/vitals":             "metrics viewers admins",
		"POST /web/next-event":       "webhook",
		"GET /v1/status":             "viewers admins",
		"POST /v1/logs":              "viewers admins",
		"POST /v1/config":            "admins",
		"POST /v1/apply":             "admins",
		"POST /v1/upgrade":           "",
		"POST /v1/store/credentials": "",
		"POST /v1/logs/../upgrade":   "",
	} {
		for name, settings := range all {
			method, path, _ := strings.Cut(route, " ")
			reached := false
			keeper := granted(func() Settings { return settings }, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true }))
			keeper.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, nil))
			if reached != strings.Contains(allowed, name) {
				t.Errorf("with %s, %s is let through: %v", name, route, reached)
			}
		}
	}
}

func TestTheKeeperGivesOnlyTheListenersOfTheConfig(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	settings := someSettings()
	free := settings.Dashboard.Listen[0].Endpoint
	busy := config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort(taken.Addr().String())}
	settings.Metrics = &config.Metrics{Listen: []config.Listen{{Endpoint: busy}}}
	keepers, childs, err := child.Pair()
	must(t, err)
	defer keepers.Close()
	defer childs.Close()
	go giveListeners(keepers, func() Settings { return settings })

	other := config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("127.0.0.2:0")}
	for endpoint, want := range map[config.Endpoint]string{busy: "another program uses that port", other: "the config has no such listener"} {
		if _, err := takeListener(childs, endpoint); err == nil || err.Error() != want {
			t.Errorf("%v gives %v, want %q", endpoint, err, want)
		}
	}
	listener, err := takeListener(childs, free)
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	served, err := listener.Accept()
	must(t, err)
	served.Close()
}
