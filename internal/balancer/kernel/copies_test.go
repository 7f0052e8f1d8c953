package kernel

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestRecordsSurviveTheWire(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		wire := [recordSize]byte(rapid.SliceOfN(rapid.Byte(), recordSize, recordSize).Draw(t, "bytes"))
		r := parseRecord(wire)
		wire[1], wire[3] = wire[1]&0x0f, 0 // what this version ignores
		if got := r.appendTo(nil); string(got) != string(wire[:]) {
			t.Fatalf("read %x, and wrote %x", wire, got)
		}
	})
}

func (b *bench) copyOf(client netip.AddrPort, sourcePort uint16, id uint32) record {
	return record{
		kind: carried, established: true, tuple: b.tupleOf(client, unix.IPPROTO_TCP),
		mapping: mapping{b.backend.Addr().As16(), portOf(b.backend.Port()), portOf(sourcePort), id},
	}
}

func TestStandbyFollowsTheHolder(t *testing.T) {
	eachFamily(t, func(t *testing.T, b *bench) {
		source, other := netip.AddrPortFrom(b.front.Addr(), 5000), netip.AddrPortFrom(b.client.Addr().Next(), b.client.Port())
		answer := tcpPacket(b.backend, source, 1, 1, flagACK)
		b.expect(passed, answer)
		first := b.copyOf(b.client, 5000, 1)
		b.accept(first, clock())
		b.becomes(answer, tcpPacket(b.front, b.client, 1, 1, flagACK))

		t.Log("the port has gone to another client, and the word of the first one's end comes late")
		second := b.copyOf(other, 5000, 2)
		b.accept(second, clock())
		first.kind = ended
		b.accept(first, clock())
		b.becomes(answer, tcpPacket(b.front, other, 1, 1, flagACK))
		b.expect(passed, tcpPacket(b.client, b.front, 1, 1, flagACK))

		second.kind = dropped
		b.accept(second, clock())
		b.expect(passed, answer)
		if len(b.entries)+len(b.frontUses)+len(b.backendUses) > 0 {
			t.Errorf("the ledger still has %v, %v and %v", b.entries, b.frontUses, b.backendUses)
		}
	})
}

func TestCopiesThatTheHoldersListLacksAreDropped(t *testing.T) {
	b := newBench(t, families["IPv4"])
	other := netip.AddrPortFrom(b.client.Addr().Next(), 1)
	kept, gone := b.copyOf(b.client, 5000, 1), b.copyOf(other, 5001, 2)
	begins, ends := record{kind: listBegins, tuple: kept.tuple}, record{kind: listEnds, tuple: kept.tuple}
	for _, r := range []record{kept, gone, begins, kept, ends} {
		b.accept(r, clock())
	}
	b.expect(redirected, tcpPacket(b.client, b.front, 1, 1, flagACK))
	b.expect(passed, tcpPacket(other, b.front, 1, 1, flagACK))
}

// After a partition, the node that yields tells what it has.
func TestHolderTakesOnlyWhatCannotHarmItsOwnFlows(t *testing.T) {
	b := newBench(t, families["IPv4"])
	b.tenures[b.front.Addr().As16()] = &tenure{serving: true, began: clock() - time.Hour}
	source := b.establish()
	b.must(b.inherit(clock()))
	own, other := b.tupleOf(b.client, unix.IPPROTO_TCP), netip.AddrPortFrom(b.client.Addr().Next(), 1)

	idleThere := recordOf(dropped, own, b.entries[own])
	samePort, sameClient, hearsay := b.copyOf(other, source.Port(), 7), b.copyOf(b.client, source.Port()^1, 8), b.copyOf(other, source.Port()^1, 9)
	samePort.witnessed, sameClient.witnessed = true, true
	for _, r := range []record{idleThere, samePort, sameClient, hearsay} {
		b.accept(r, clock())
		b.becomes(tcpPacket(b.backend, source, 501, 101, flagACK), tcpPacket(b.front, b.client, 501, 101, flagACK))
		if len(b.entries) != 1 {
			t.Fatalf("after %+v it has %d flows", r, len(b.entries))
		}
	}
	hearsay.witnessed = true
	b.accept(hearsay, clock())
	b.expect(redirected, tcpPacket(other, b.front, 1, 1, flagACK))
}
