package proxyproto

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/config"
)

func header(source, destination string) Header {
	return Header{netip.MustParseAddrPort(source), netip.MustParseAddrPort(destination)}
}

func TestWireForm(t *testing.T) {
	h := header("192.0.2.1:258", "192.0.2.2:443")
	for version, want := range map[config.ProxyVersion]string{
		config.ProxyV1: "PROXY TCP4 192.0.2.1 192.0.2.2 258 443\r\n",
		config.ProxyV2: "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x01\x02\x01\xbb",
	} {
		if got := h.Append(nil, version); string(got) != want {
			t.Errorf("%s: got %q", version, got)
		}
	}
}

func TestHeadersComeBackWholeAndSurviveDamage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, want := range []Header{
		header("192.0.2.1:1", "192.0.2.2:65535"), header("[2001:db8::1]:1", "[2001:db8::2]:2"), header("192.0.2.1:1", "[2001:db8::2]:2"),
	} {
		for _, version := range []config.ProxyVersion{config.ProxyV1, config.ProxyV2} {
			wire := want.Append(nil, version)
			if got, size, err := Parse(append(wire, "GET"...)); got != want || size != len(wire) || err != nil {
				t.Errorf("%q: got %v, %d, %v", wire, got, size, err)
			}
			for n := range wire {
				if _, _, err := Parse(wire[:n]); !errors.Is(err, ErrIncomplete) {
					t.Errorf("%q: got %v", wire[:n], err)
				}
			}
			for range 2000 {
				damaged := want.Append(nil, version)
				damaged[random.IntN(len(wire))] = byte(random.IntN(256))
				if _, size, err := Parse(damaged); err == nil && (size == 0 || size > len(wire)) {
					t.Fatalf("%q has size %d", damaged, size)
				}
			}
		}
	}
}

func TestOddHeaders(t *testing.T) {
	for text, want := range map[string]error{
		"PROXY UNKNOWN\r\n":                         nil,
		startV2 + "\x20\x00\x00\x03tlv":             nil,
		"GET / HTTP/1.1\r\n":                        ErrMissing,
		"PROXY \n":                                  ErrMalformed,
		"PROXY TCP4 ::1 ::1 1 2\r\n":                ErrMalformed,
		"PROXY TCP6 ::1%\x1b ::1 1 2\r\n":           ErrMalformed,
		"PROXY TCP6 ::1 ::1 1 65536\r\n":            ErrMalformed,
		"PROXY UNKNOWN " + strings.Repeat("a", 100): ErrMalformed,
		startV2 + "\x21\x11\x00\x01a":               ErrMalformed,
		startV2 + "\x21\x11\xff\xff":                ErrMalformed,
	} {
		if got, _, err := Parse([]byte(text)); !errors.Is(err, want) || err == nil && got != (Header{}) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}
