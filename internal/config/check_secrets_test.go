package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

// asFileAndRevision reads one text as an operator's file, and as a stored revision.
func asFileAndRevision(t *testing.T, text string) (refusals Errors, stored *Config) {
	t.Helper()
	dir, ca := folderWithCA(t)
	write(t, dir, "token", "hunter2")
	_, _, err := Load(write(t, dir, "drover.yaml", text), "")
	refusals, _ = errors.AsType[Errors](err)
	stored, err = Parse(Bundle{Main: []byte(text), Files: map[string][]byte{"token": []byte("hunter2"), "ca.crt": []byte(ca)}}, dir)
	must(t, err)
	return refusals, stored
}

func TestCredentialNeedsACAInEveryPlaceOfACheck(t *testing.T) {
	places := []string{
		withKey("check: %s"),
		withKey("routes: [{host: a.example, backends: 127.0.0.1:81, check: %s}]"),
		address("check: %s"),
		head + "services: {s: {command: [s], port: auto, check: %s}}",
	}
	for check, leaks := range map[string]bool{
		`{https: /, token_file: token}`:                              true,
		`{http: /, token_file: token}`:                               true,
		`{https: /, token_file: token, ca: ca.crt}`:                  false,
		`{http: "/up?full=1&access_token=hunter2"}`:                  true,
		`{https: "/up?access_token=hunter2", ca: ca.crt}`:            false,
		`{tcp: 6379, steps: {send: "AUTH hunter2\r\n"}}`:             true,
		`{tls: 6379, steps: {send: "AUTH hunter2\r\n"}}`:             true,
		`{udp: 6379, steps: {send: "password=hunter2"}}`:             true,
		`{tls: 6379, steps: {send: "AUTH hunter2\r\n"}, ca: ca.crt}`: false,
	} {
		for _, place := range places {
			text := fmt.Sprintf(place, check)
			refusals, stored := asFileAndRevision(t, text)
			if leaks {
				expectOne(t, text, refusals, "has not verified")
			}
			if len(refusals) > 0 != leaks || len(stored.Unworkable) > 0 != leaks || strings.Contains(refusals.Error(), "hunter2") {
				t.Errorf("%s\nas a file: %v\nas a revision: %v", text, refusals, stored.Unworkable)
			}
		}
	}
}

func TestLoginsAreToldFromOtherSteps(t *testing.T) {
	logins := []string{
		"AUTH ", "auth pw\r\n", "*2\r\n$4\r\nAUTH\r\n$2\r\npw\r\n", "HELLO 3 AUTH me pw\r\n", "EHLO a\r\nAUTH PLAIN AG1lAHB3\r\n",
		"USER me\r\nPASS pw\r\n", "a1 LOGIN me pw\r\n", "GET / HTTP/1.0\r\nAuthorization: Basic bWU6cHc=\r\n\r\n",
		"GET / HTTP/1.0\r\nCookie: s=1\r\n\r\n", "X-Api-Key: k\r\n", "X-Vault-Token: t\r\n", "GET http://me:pw@a/ HTTP/1.0\r\n",
		"GET /?db_pass=pw HTTP/1.0\r\n", `CONNECT {"user":"me","pass":"pw"}`, "CONNECT\npasscode:pw\n", "p\x00\x00\x00\x07pw\x00",
		"\x30\x13\x02\x01\x01\x60\x0e\x02\x01\x03\x04\x05cn=me\x80\x02pw", "\x10\x14\x00\x04MQTT\x04\xc2\x00\x3c",
	}
	others := []string{
		"", "PING\r\n", "info replication\r\n", "AUTH TLS\r\n", "HELO author.example\r\n", "GET /login?bypass=1 HTTP/1.0\r\nHost: auth.example:80\r\n",
		"GET http://a:80/ HTTP/1.0\r\n", "\x00\x00\x00\x11\x00\x03\x00\x00user\x00me\x00\x00",
		"\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00", "\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c",
	}
	for _, text := range slices.Concat(logins, others) {
		if want := slices.Contains(logins, text); (Step{Send: text}).logsIn() != want {
			t.Errorf("%q: want login = %v", text, want)
		}
	}
}

func TestGuardedQueryKeepsAllButItsCredentials(t *testing.T) {
	plain := []string{"verbose", "full=1", "exclude=etcd", "bypass=1", "author=me", "x=%zz"}
	secret := []string{"token=hunter2", "API_KEY=hunter2", "p%61ssword=hunter2", "auth=hunter2", "next=http://me:hunter2@a"}
	property.Check(t, func(t *rapid.T) {
		parameters := rapid.SliceOfN(rapid.SampledFrom(slices.Concat(plain, secret)), 1, 6).Draw(t, "parameters")
		guarded, withheld := Check{Path: "/up?" + strings.Join(parameters, "&")}.Guarded()
		kept := slices.DeleteFunc(slices.Clone(parameters), func(p string) bool { return slices.Contains(secret, p) })
		if guarded.Path != "/up?"+strings.Join(kept, "&") || (withheld != "") != (len(kept) < len(parameters)) {
			t.Fatalf("got %q, and withheld %q", guarded.Path, withheld)
		}
	})
}

func TestScanThatProvesNothingNeedsAnOptIn(t *testing.T) {
	const scan, trusted = "backends: {scan: 192.0.2.0/28, port: 81}", "backends: {scan: 192.0.2.0/28, port: 81, unverified: true}"
	for _, c := range []struct {
		keys    []string
		refused bool
	}{
		{[]string{scan}, true},
		{[]string{scan, "check: {https: /, body: ok}"}, true},
		{[]string{scan, "check: {command: [probe]}"}, true},
		{[]string{"routes: [{host: a.example, " + scan + "}]"}, true},
		{[]string{"routes: [{host: a.example, " + scan + ", check: tcp}]", "check: {tls: true, ca: ca.crt}"}, true},
		{[]string{"routes: [{host: a.example, " + scan + "}]", "check: {tls: true, ca: ca.crt}"}, false},
		{[]string{scan, "check: {https: /, ca: ca.crt}"}, false},
		{[]string{trusted}, false},
	} {
		text := balancer(append(c.keys, "listen: api:80")...)
		refusals, stored := asFileAndRevision(t, text)
		if c.refused {
			expectOne(t, text, refusals, "unverified: true")
		}
		if len(refusals) > 0 != c.refused || len(stored.Unsafe) > 0 != c.refused || len(stored.Unworkable) > 0 {
			t.Errorf("%s\nas a file: %v\nas a revision: %v", text, refusals, stored.Unsafe)
		}
	}
}

func TestSubnetsCoverExactlyARange(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		at := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}) }
		low := rapid.IntRange(0, 700).Draw(t, "low")
		high := rapid.IntRange(low, 1000).Draw(t, "high")
		first, within, _ := parseRange(fmt.Sprint(at(low), "-", at(high)))
		subnets := Subnets(cover(first, within))
		for i := range 1100 {
			if subnets.Contains(at(i)) != (low <= i && i <= high) || len(subnets) > 20 {
				t.Fatalf("%v is wrong about %s", subnets, at(i))
			}
		}
	})
}
