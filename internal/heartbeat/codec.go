// Package heartbeat is the signed, versioned and replay-proof wire form of the
// election's heartbeats. It opens no socket and reads no clock.
//
// Each process draws a random boot number and counts the packets it sends.
// The pair is its mark, and serves as a nonce too: every packet carries its
// sender's mark and echoes one of the receiver's. A sender is believed once it
// has echoed a mark that the receiver made after it last heard from that node,
// and from then on for as long as its count rises. So nothing depends on clocks
// or disks, and a session that is verified stays so through one-way loss.
//
// The handshake is at most three packets long:
//
//	hello, or a heartbeat that is not believed  ->
//	                                            <-  challenge
//	answer                                      ->
package heartbeat

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"slices"
	"strings"

	"drover/internal/election"
	"drover/internal/lease/majority"
)

// Why a packet is dropped.
var (
	ErrForeign   = errors.New("not signed with this cluster's secret")
	ErrMalformed = errors.New("signed, but malformed")
	ErrStale     = errors.New("a duplicate or a replay")
	ErrVersion   = errors.New("from a version of drover that this one cannot work with")
	ErrOwn       = errors.New("sent by this process")
	ErrTwin      = errors.New("another running node has this node's ID, as when a data folder is cloned")
)

// Limits of an Identity. What exceeds them is not sent.
const (
	MaxName = 255 // bytes
	MaxMACs = 8
)

// Identity is who a node is.
type Identity struct {
	ID   election.NodeID
	Name string
	MACs [][6]byte // of the interfaces that carry floating addresses
}

// Message is an opened packet.
type Message struct {
	// From is the signer, who may be long gone unless Fresh is set.
	From Identity
	// Fresh says that the packet is new and from a live peer, so its source
	// address may be noted as the peer's.
	Fresh bool
	// Heartbeat is set only in a fresh message, and not in every one. Its
	// claims are the codec's, and last until it opens the next packet.
	Heartbeat *election.Heartbeat
	// Lease is set likewise, in place of a heartbeat.
	Lease *majority.Message
	// Reply, if any, is to be sent to the packet's source.
	Reply []byte
}

// mark names one packet of one process.
type mark struct{ boot, count uint64 }

// session is a peer's process that has proven itself.
type session struct {
	last mark // of the newest packet accepted
	// floor is this node's own count at that time. Only a process that was
	// running later can echo a higher one.
	floor uint64
	// theirs is the last edition that came in full, and confirmed the one of
	// this process that the peer has.
	theirs    *edition
	confirmed uint64
}

// Codec seals and opens one node's packets. Use it from one goroutine.
type Codec struct {
	self     Identity
	macs     []hash.Hash // the first signs; all are accepted
	sent     mark
	edition  edition
	sessions map[election.NodeID]session // only a holder of the key can add one
}

// NewCodec returns the codec of a process that has just started.
func NewCodec(key []byte, self Identity) *Codec {
	c := &Codec{
		sent:     mark{boot: newBoot()},
		sessions: map[election.NodeID]session{},
	}
	c.SetKeys(key)
	c.SetIdentity(self)
	return c
}

// SetKeys makes the codec sign with the first key and accept them all.
func (c *Codec) SetKeys(keys ...[]byte) {
	c.macs = nil
	for _, key := range keys {
		c.macs = append(c.macs, hmac.New(sha256.New, key))
	}
}

func newBoot() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return max(binary.BigEndian.Uint64(b[:]), 1)
}

// SetIdentity changes what later packets say about this node.
func (c *Codec) SetIdentity(self Identity) {
	if len(self.Name) > MaxName {
		self.Name = strings.ToValidUTF8(self.Name[:MaxName], "")
	}
	self.MACs = slices.Clone(self.MACs[:min(len(self.MACs), MaxMACs)])
	c.self = self
}

// Seal returns the packet of a heartbeat, which only the given node accepts.
// It may be sent over several paths; the receiver takes the first copy.
// Tenures and ages are cut to whole milliseconds.
func (c *Codec) Seal(to election.NodeID, hb election.Heartbeat) []byte {
	s := c.sessions[to]
	end := stamp{grown: c.edition.follow(hb)}
	end.edition = c.edition.number
	if s.theirs != nil {
		end.confirmed = s.theirs.number
	}
	if s.confirmed == end.edition {
		return c.sign(appendStamp(appendBrief(c.begin(kindBrief, to, s.last), hb), end))
	}
	full := appendStamp(appendHeartbeat(c.begin(kindHeartbeat, to, s.last), hb), end)
	return c.sign(appendFindings(full, hb.Claims))
}

// Hello returns a packet for an address whose node is not known yet. The node's
// reply opens as a fresh message.
func (c *Codec) Hello() []byte { return c.sign(c.begin(kindHello, 0, mark{})) }

// Open checks and decodes a packet, and keeps no reference to it. With an error
// there is nothing to do or send.
func (c *Codec) Open(packet []byte) (Message, error) {
	signed, ok := c.verify(packet)
	if !ok {
		return Message{}, ErrForeign
	}
	h, err := decode(signed)
	if err != nil {
		return Message{}, err
	}
	if h.mark.boot == c.sent.boot {
		return Message{}, ErrOwn
	}
	if h.echo.boot == c.sent.boot && h.echo.count > c.sent.count {
		// A peer has seen packets that this process has yet to send: the
		// machine was reverted to a snapshot. Its counts are spent.
		c.sent.boot = newBoot()
		c.edition.number++ // and what peers have confirmed may be another edition
	}
	return c.judge(h)
}

// judge decides whether a well-formed packet is believed, and what it is told.
func (c *Codec) judge(h packet) (Message, error) {
	var (
		m       = Message{From: h.from}
		s       = c.sessions[h.from.ID]
		mine    = h.to == c.self.ID && h.kind != kindHello
		current = h.mark.boot == s.last.boot
		proven  = h.echo.boot == c.sent.boot && h.echo.count > s.floor
	)
	switch {
	case mine && current && h.mark.count <= s.last.count:
		return Message{}, ErrStale
	case mine && (proven || current && (h.kind.beats() || h.kind == kindLease)):
		// A rising count is not enough for a handshake packet: anyone can draw
		// one by a replay, and pass it on from an address of their own.
	case h.kind == kindHello || h.kind.beats():
		m.Reply = c.sign(c.begin(kindChallenge, h.from.ID, h.mark))
		return m, nil
	default:
		return Message{}, ErrStale
	}
	if h.from.ID == c.self.ID {
		c.sessions[h.from.ID] = session{floor: c.sent.count} // a twin proves itself each time
		return m, ErrTwin
	}
	if !current {
		s = session{}
	}
	s.last, s.floor = h.mark, c.sent.count
	m.Fresh, m.Lease = true, h.lease
	if h.kind != kindLease {
		m.Heartbeat = s.read(h, c.sent.boot)
	}
	c.sessions[h.from.ID] = s
	if h.kind == kindChallenge {
		m.Reply = c.sign(c.begin(kindAnswer, h.from.ID, h.mark))
	}
	return m, nil
}

// read notes the editions in a fresh packet, and returns its heartbeat in full,
// if it has one and that can be done.
func (s *session) read(p packet, boot uint64) *election.Heartbeat {
	s.confirmed = 0
	if p.echo.boot == boot { // or else it speaks of an earlier process's edition
		s.confirmed = p.stamp.confirmed
	}
	switch hb := p.heartbeat; {
	case p.kind == kindHeartbeat:
		s.theirs = &edition{number: p.stamp.edition, heard: hb.Heard, claims: hb.Claims, grown: p.stamp.grown}
	case p.kind == kindBrief && (s.theirs == nil || !s.theirs.complete(hb, p.stamp)):
		s.theirs = nil
		return nil
	}
	return p.heartbeat
}

// begin starts this process's next packet.
func (c *Codec) begin(k kind, to election.NodeID, echo mark) []byte {
	c.sent.count++
	return appendHeader(make([]byte, 0, 256), header{kind: k, from: c.self, mark: c.sent, to: to, echo: echo})
}

func (c *Codec) sign(b []byte) []byte { return append(b, tag(c.macs[0], b)...) }

// verify returns a packet without its tag, if that is right.
func (c *Codec) verify(packet []byte) ([]byte, bool) {
	n := len(packet) - tagSize
	if n < 0 || !slices.ContainsFunc(c.macs, func(mac hash.Hash) bool { return hmac.Equal(packet[n:], tag(mac, packet[:n])) }) {
		return nil, false
	}
	return packet[:n], true
}

func tag(mac hash.Hash, b []byte) []byte {
	mac.Reset()
	mac.Write(b)
	return mac.Sum(nil)[:tagSize]
}
