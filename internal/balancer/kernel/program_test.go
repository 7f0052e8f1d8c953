package kernel

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/socket"
)

func TestObjectIsBuiltFromTheSource(t *testing.T) {
	headers, _ := filepath.Glob("bpf/*.h")
	sum := sha256.New()
	for _, name := range append([]string{"bpf/forward.c"}, headers...) {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		sum.Write(text)
	}
	if built, _ := os.ReadFile("bpf/forward.sum"); string(built) != fmt.Sprintf("%x\n", sum.Sum(nil)) {
		t.Error("bpf/forward.o is older than its source; run go generate")
	}
}

func TestLayoutIsThatOfThePrograms(t *testing.T) {
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range []any{tuple{}, endpoint{}, front{}, side{}, flow{}, reply{}, slot{}, service{}, event{}} {
		ours := reflect.TypeOf(value)
		var theirs *btf.Struct
		if err := spec.Types.TypeByName(ours.Name(), &theirs); err != nil {
			t.Fatal(err)
		}
		if int(theirs.Size) != binary.Size(value) || uintptr(theirs.Size) != ours.Size() {
			t.Errorf("%s has %d bytes in C and %d in Go", ours.Name(), theirs.Size, ours.Size())
		}
		for _, member := range theirs.Members {
			same := func(name string) bool { return strings.EqualFold(name, strings.ReplaceAll(member.Name, "_", "")) }
			field, found := ours.FieldByNameFunc(same)
			if !found && ours == reflect.TypeFor[flow]() {
				field, found = reflect.TypeFor[mapping]().FieldByNameFunc(same)
			}
			if member.Name != "pad" && (!found || field.Offset != uintptr(member.Offset.Bytes())) {
				t.Errorf("%s.%s is not at offset %d in Go", ours.Name(), member.Name, member.Offset.Bytes())
			}
		}
	}
}

func TestDatagramsKeepTheirChecksums(t *testing.T) {
	eachFamily(t, func(_ *testing.T, b *bench) {
		random := rand.NewChaCha8([32]byte{})
		for size := range 100 {
			payload := make([]byte, size)
			_, _ = random.Read(payload)
			client := netip.AddrPortFrom(b.client.Addr(), uint16(1000+size))
			b.expect(redirected, udpPacket(client, b.front, nil))
			f, _ := b.flowOf(client, unix.IPPROTO_UDP)
			source := netip.AddrPortFrom(b.front.Addr(), f.Mapping.SourcePort.number())
			b.becomes(udpPacket(client, b.front, payload), udpPacket(source, b.backend, payload))
			b.becomes(udpPacket(b.backend, source, payload), udpPacket(b.front, client, payload))
		}
	})
}

func TestOnlyAResetNearTheWindowEndsAFlow(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		b.establish()
		for _, c := range []struct {
			seq    uint32
			closes bool
		}{{1 << 20, false}, {1 << 31, false}, {101, true}} {
			b.expect(redirected, tcpPacket(b.client, b.front, c.seq, 0, flagRST))
			if f, _ := b.flowOf(b.client, unix.IPPROTO_TCP); f.Closed != c.closes {
				t.Errorf("after a reset at %d, closed is %t", c.seq, f.Closed)
			}
		}
	})
}

func TestASYNReplacesOnlyAClosedFlow(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		source := b.establish()
		first, _ := b.flowOf(b.client, unix.IPPROTO_TCP)
		b.expect(redirected, tcpPacket(b.client, b.front, 101, 501, flagFIN|flagACK))
		b.open(b.client)
		if f, _ := b.flowOf(b.client, unix.IPPROTO_TCP); f.Mapping != first.Mapping || f.Closed {
			t.Fatal("a half-closed flow was ended")
		}
		b.expect(redirected, tcpPacket(b.backend, source, 501, 102, flagFIN|flagACK))
		again := b.open(b.client)
		if f, _ := b.flowOf(b.client, unix.IPPROTO_TCP); f.Mapping.ID == first.Mapping.ID || again != source {
			t.Errorf("the new flow is %+v, after %+v; want another ID and the same port", f.Mapping, first.Mapping)
		}
		// The worker buries the old flow a little later.
		b.erase(b.tupleOf(b.client, unix.IPPROTO_TCP), first.Mapping)
		b.expect(redirected, tcpPacket(b.backend, source, 900, 101, flagSYN|flagACK))
	})
}

func TestAFlowIsEstablishedThoughItsAnswerPassedAnotherNode(t *testing.T) {
	b := newBench(t, families["IPv4"])
	b.open(b.client)
	b.expect(redirected, tcpPacket(b.client, b.front, 101, 501, flagFIN|flagACK))
	if f, _ := b.flowOf(b.client, unix.IPPROTO_TCP); !f.Answered || !f.Sides[clientSide].Heard || !f.Sides[clientSide].FIN {
		t.Errorf("the flow is %+v", f)
	}
}

func TestWhatTheProgramsCannotServeReachesTheProxy(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		syn := tcpPacket(b.client, b.front, 100, 0, flagSYN)
		b.expect(passed, tcpPacket(b.client, b.front, 100, 1, flagACK))
		b.expect(passed, tcpPacket(b.client, netip.AddrPortFrom(b.front.Addr(), 22), 100, 0, flagSYN))

		t.Log("a refusal is hidden from the client")
		b.expect(discarded, tcpPacket(b.backend, b.open(b.client), 0, 101, flagRST|flagACK))

		t.Log("a SYN that is repeated")
		b.open(b.client)
		time.Sleep(250 * time.Millisecond)
		b.expect(passed, syn)

		t.Log("the lease is over")
		b.leaseUntil(clock() - time.Millisecond)
		b.expect(passed, syn)
		b.expect(passed, udpPacket(b.client, b.front, nil))

		t.Log("a UDP session stays where it began")
		b.leaseUntil(clock() + time.Hour)
		b.expect(passed, udpPacket(b.client, b.front, nil))

		t.Log("no backend is offered")
		b.offer(config.TCP, service{})
		b.expect(passed, syn)
	})
}

func TestEachClientGetsAPortOfItsOwnUntilNoneIsLeft(t *testing.T) {
	b := newBench(t, families["IPv4"])
	b.must(b.program.fronts.put(b.front.Addr().As16(), front{Until: clock() + time.Hour, Link: benchLink, FirstPort: 2000, Ports: 8}))
	owners := map[uint16]bool{}
	for client := b.client.Addr(); client.As4()[3] < 100; client = client.Next() {
		from := netip.AddrPortFrom(client, 40000)
		if verdict, _ := b.run("forward", tcpPacket(from, b.front, 100, 0, flagSYN)); verdict == passed {
			continue
		}
		f, _ := b.flowOf(from, unix.IPPROTO_TCP)
		if n := f.Mapping.SourcePort.number(); owners[n] || n < 2000 || n > 2007 {
			t.Fatalf("%s got the port %d", from, n)
		}
		owners[f.Mapping.SourcePort.number()] = true
	}
	if len(owners) != 8 {
		t.Errorf("%d of 8 ports were used", len(owners))
	}
}

func TestResetsAreHeldBackUntilACopyIsLongOverdue(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		expect := func(want uint32, from, to netip.AddrPort, flags byte) {
			t.Helper()
			if verdict, _ := b.run("hold_resets", tcpPacket(from, to, 1, 0, flags)); verdict != want {
				t.Errorf("%s to %s with flags %#x: the verdict is %d, not %d", from, to, flags, verdict, want)
			}
		}
		other := netip.AddrPortFrom(b.front.Addr(), 5555)
		expect(discarded, b.front, b.client, flagRST)
		expect(discarded, other, b.backend, flagRST)
		expect(passed, b.front, b.client, flagRST|flagACK) // of a socket
		expect(passed, other, b.client, flagRST)           // of no balancer
		key := b.tupleOf(b.client, unix.IPPROTO_TCP)
		b.must(b.program.strangers.Put(&key, new(clock()-6*time.Second)))
		expect(passed, b.front, b.client, flagRST)
	})
}

func TestTooBigReachesTheSender(t *testing.T) {
	eachFamily(t, func(_ *testing.T, b *bench) {
		tooBig := func(from, to netip.Addr, quoted []byte) []byte {
			if from.Is6() {
				return ipPacket(from, to, unix.IPPROTO_ICMPV6, append([]byte{2, 0, 0, 0, 0, 0, 5, 0}, quoted...), 2)
			}
			message := append([]byte{3, 4, 0, 0, 0, 0, 5, 0}, quoted...)
			sum := socket.Checksum(message)
			packet := ipPacket(from, to, unix.IPPROTO_ICMP, message, 2)
			binary.BigEndian.PutUint16(packet[22:], sum) // it covers no addresses
			return packet
		}
		quote := func(from, to netip.AddrPort) []byte {
			packet := tcpPacket(from, to, 501, 101, flagACK)
			return packet[:len(packet)-12] // routers need quote only 8 bytes of the segment
		}
		source, router := b.establish(), b.backend.Addr().Next()
		b.becomes(tooBig(router, b.front.Addr(), quote(b.front, b.client)), tooBig(b.front.Addr(), b.backend.Addr(), quote(b.backend, source)))
		b.becomes(tooBig(router, b.front.Addr(), quote(source, b.backend)), tooBig(b.front.Addr(), b.client.Addr(), quote(b.client, b.front)))
	})
}

// Whatever a damaged packet holds, it must not end a flow that it does not belong to.
func TestDamagedPacketsLeaveOtherFlowsAlone(t *testing.T) {
	eachFamily(t, func(_ *testing.T, b *bench) {
		source, random := b.establish(), rand.New(rand.NewPCG(1, 2))
		stranger := netip.AddrPortFrom(b.client.Addr().Next().Next(), 1234)
		for range 500 {
			packet := tcpPacket(stranger, b.front, random.Uint32(), random.Uint32(), byte(random.Uint32()))
			for range 3 {
				packet[1+random.IntN(len(packet)-1)] = byte(random.Uint32())
			}
			b.run("forward", packet[:len(packet)-random.IntN(20)])
		}
		b.becomes(tcpPacket(b.client, b.front, 101, 501, flagACK), tcpPacket(source, b.backend, 101, 501, flagACK))
	})
}

func TestSourceChoosesAsTheProxyDoes(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		var (
			members []pool.Member
			offers  []pool.Offer
		)
		for ip, i := b.backend.Addr(), 0; i < 9; ip, i = ip.Next(), i+1 {
			m := pool.Member{Addr: netip.AddrPortFrom(ip, uint16(8000+i)), Weight: 1 + i*i*3}
			members, offers = append(members, m), append(offers, pool.Offer{Addr: m.Addr, Weight: m.Weight})
		}
		// The pool is outside the lab, so its check is one that needs no network.
		proxy := pool.New(pool.Hooks{Checked: func(pool.Change) {}})
		defer proxy.Close()
		check := config.Check{Kind: config.CheckCommand, Command: []string{"true"}, Interval: time.Hour, Timeout: time.Minute, Rise: 1, Fall: 1}
		proxy.Update(pool.Spec{Members: members, Balance: config.Source, Check: check})
		labtest.Eventually(t, "the checks to pass", func() bool { return len(proxy.Offers()) == len(members) })
		b.offer(config.TCP, service{BySource: true}, slotsFor(config.Source, offers, 0)...)
		chosen := map[netip.AddrPort]bool{}
		for client, i := b.client.Addr(), 0; i < 500; client, i = client.Next(), i+1 {
			from := netip.AddrPortFrom(client, 40000)
			b.open(from)
			f, _ := b.flowOf(from, unix.IPPROTO_TCP)
			got := netip.AddrPortFrom(f.Mapping.Backend.addr(), f.Mapping.BackendPort.number())
			if want := proxy.Pick(client, nil, nil).Addr(); got != want {
				t.Fatalf("%s goes to %s, but in the proxy to %s", client, got, want)
			}
			chosen[got] = true
		}
		if len(chosen) < 5 {
			t.Errorf("only %d backends were chosen", len(chosen))
		}
	})
}

func TestLockerKeepsMapsForTheNextWorker(t *testing.T) {
	b := newBench(t, families["IPv4"])
	source := b.establish()
	fd, err := unix.Dup(int(b.loader.locker))
	b.must(err)
	locker := Locker(fd)
	b.program.close()
	b.loader.Close()
	b.load(locker)
	b.must(b.inherit(clock()))
	if e := b.entries[b.tupleOf(b.client, unix.IPPROTO_TCP)]; e == nil || !e.established {
		t.Errorf("the ledger has %+v", e)
	}
	b.becomes(tcpPacket(b.backend, source, 501, 101, flagACK), tcpPacket(b.front, b.client, 501, 101, flagACK))
	if got := []bool{locker.discard(), locker.discard()}; !slices.Equal(got, []bool{true, false}) {
		t.Errorf("the locker does not hold exactly one message: %v", got)
	}
}
