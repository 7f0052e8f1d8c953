package balancer

import "testing"

func TestGuardsHoldOnTheWire(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		w.run(`mode: http, backends: ['%s'], routes: [{path: /admin, respond: 403}],
			request_rules: [{when: {of: path, is: /metrics}, respond: 403}]`, webServer(t, nil, mirror("a")))
		client := w.client(major)
		for _, path := range []string{"/Admin/a", "/;x%2Fy/admin", "/%2561dmin", "/METRICS/", "/%6detrics;x", "/a/..%5Cmetrics?q"} {
			get(t, client, "http://a"+path).expect(t, 403)
		}
		get(t, client, "http://a/Files/a%2Fb;v=1/").expect(t, 200, "GET /Files/a%2Fb;v=1/ ")
		if major == 1 {
			for _, target := range []string{"HTTP://b/Admin", `http://b/\metrics`} {
				onWire(w.dial()).say("GET "+target+" HTTP/1.1\r\nHost: a\r\n\r\n").reply(t).expect(t, 403)
			}
		}
	})
}
