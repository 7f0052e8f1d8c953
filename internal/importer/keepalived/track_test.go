package keepalived

import "testing"

func TestOnlyTestsHAProxy(t *testing.T) {
	for text, want := range map[string]bool{
		"killall -0 haproxy":                                 true,
		"/usr/bin/pgrep -x haproxy":                          true,
		"/bin/systemctl is-active --quiet haproxy.service":   true,
		"/bin/sh -c 'kill -0 $(cat /run/haproxy.pid)'":       true,
		"ps aux | grep [h]aproxy >/dev/null || exit 1":       true,
		"killall -0 nginx":                                   false,
		"pidof haproxy && pidof nginx":                       false,
		"/usr/local/bin/haproxy":                             false,
		"/etc/keepalived/check_haproxy.sh":                   false,
		"pidof haproxy && test ! -f /etc/maintenance":        false,
		"pidof haproxy && curl -f http://127.0.0.1/":         false,
		"echo 'show info' | socat - /run/haproxy/admin.sock": false,
		"exit 0 # haproxy":                                   false,
	} {
		if onlyTestsHAProxy(text) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}
