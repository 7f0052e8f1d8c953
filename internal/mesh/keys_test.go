package mesh

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/config"
)

func testKeys(cluster, secret string) *Keys { return must(DeriveKeys(cluster, []byte(secret))) }

// Nodes of different versions must derive the same keys.
func TestDerivationIsFixed(t *testing.T) {
	k := testKeys("lab", testSecret)
	if got := hex.EncodeToString(k.Derive("heartbeat")); got != "c131fa804053f7c7a1383aa0d142a3e2593e6cd1ce196b44a480aebcd571d239" {
		t.Errorf("derived %s", got)
	}
	for _, other := range [][]byte{k.Derive("other"), testKeys("other", testSecret).Derive("heartbeat"), testKeys("lab", testSecret+"x").Derive("heartbeat")} {
		if bytes.Equal(other, k.Derive("heartbeat")) {
			t.Error("two keys are the same")
		}
	}
	if _, err := DeriveKeys("lab", []byte("short")); err == nil {
		t.Error("a short secret was accepted")
	}
}

func handshake(t *testing.T, client, server *tls.Config) (clientErr, serverErr error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	a, b := must(net.Dial("tcp", listener.Addr().String())), must(listener.Accept())
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	done := make(chan error)
	go func() { done <- tls.Server(b, server).Handshake() }()
	return tls.Client(a, client).Handshake(), <-done
}

func TestTLSNeedsTheSecretOnBothSides(t *testing.T) {
	k := testKeys("lab", testSecret)
	if err := errors.Join(handshake(t, k.ClientTLS(), testKeys("lab", testSecret).ServerTLS())); err != nil {
		t.Fatal(err)
	}
	for want, other := range map[error]*Keys{errWrongSecret: testKeys("lab", testSecret+"x"), errOtherCluster: testKeys("other", testSecret)} {
		if err, _ := handshake(t, k.ClientTLS(), other.ServerTLS()); !errors.Is(k.blame(err), want) {
			t.Errorf("a client says %v, want %v", err, want)
		}
		careless := other.ClientTLS()
		careless.VerifyConnection = nil
		if _, err := handshake(t, careless, k.ServerTLS()); err == nil {
			t.Errorf("a server accepts a client although %v", want)
		}
	}
	anonymous := k.ClientTLS()
	anonymous.GetClientCertificate = nil
	if _, err := handshake(t, anonymous, k.ServerTLS()); err == nil {
		t.Error("a server accepts a client with no certificate")
	}
}

func TestNodesOneStepApartInARotationUnderstandEachOther(t *testing.T) {
	old, next := []byte(testSecret), []byte(testSecret+"x")
	ahead, behind := testKeys("lab", testSecret), testKeys("lab", testSecret)
	client, server := ahead.ClientTLS(), behind.ServerTLS()
	for _, secrets := range [][][]byte{{old, next}, {next, old}, {next}} {
		for _, k := range []*Keys{ahead, behind} {
			err := k.Install(secrets...)
			_, _, there := behind.open(ahead.seal(kindGossip, nil))
			_, _, back := ahead.open(behind.seal(kindGossip, nil))
			if err := errors.Join(err, there, back, errors.Join(handshake(t, client, server))); err != nil {
				t.Fatal(err)
			}
		}
	}
	retired := testKeys("lab", testSecret).ClientTLS()
	retired.VerifyConnection = nil
	if _, err := handshake(t, retired, server); err == nil {
		t.Error("a server accepts the retired secret")
	}
}

func TestEveryBitOfAnEnvelopeIsSealed(t *testing.T) {
	k := testKeys("lab", testSecret)
	datagram := k.seal(kindPayload, []byte("plain text"))
	if kind, body, err := k.open(datagram); err != nil || kind != kindPayload || string(body) != "plain text" || bytes.Contains(datagram, body) {
		t.Fatalf("opened as %v %q, %v", kind, body, err)
	}
	for bit := range 8 * len(datagram) {
		damaged := bytes.Clone(datagram)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, _, err := k.open(damaged); err == nil {
			t.Errorf("accepted with bit %d changed", bit)
		}
	}
}

func TestProfileFitsOrIsRefused(t *testing.T) {
	for size := range 600 {
		_, err := newProfile(strings.Repeat("h", maxHost), strings.Repeat("v", 200), config.Labels{"k": strings.Repeat("x", size)})
		if fits := size+len(`{"k":""}`) <= maxLabelBytes; fits != (err == nil) {
			t.Fatalf("a label of %d bytes: %v", size, err)
		}
	}
	for _, host := range []string{"", "a\x1b[2J", strings.Repeat("<", maxHost)} { // JSON writes < as six bytes
		if _, err := newProfile(host, "v1", config.Labels{"k": strings.Repeat("x", 200)}); err == nil {
			t.Errorf("the host name %q was accepted", host)
		}
	}
}

func FuzzWire(f *testing.F) {
	k, addr := testKeys("lab", testSecret), netip.MustParseAddr("198.51.100.11")
	f.Add(k.seal(kindKnock, nil))
	f.Add(profile{"n1", "v1", config.Labels{"a": "b"}, true}.encode())
	f.Add(beacon{ID: 1, Addr: addr, Via: addr}.encode())
	f.Add([]byte(place{1, addr}.String()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if kind, body, err := k.open(data); err == nil && (kind != kindKnock || len(body) > 0) {
			t.Errorf("forged an envelope: %x", data)
		}
		if p, err := decodeProfile(data); err == nil && !must(decodeProfile(p.encode())).equal(p) {
			t.Errorf("%+v does not survive encoding", p)
		}
		if b, err := decodeBeacon(data); err == nil && must(decodeBeacon(b.encode())).ID != b.ID {
			t.Errorf("%+v does not survive encoding", b)
		}
		if p, err := parsePlace(string(data)); err == nil && must(parsePlace(p.String())) != p {
			t.Errorf("%v does not survive encoding", p)
		}
	})
}
