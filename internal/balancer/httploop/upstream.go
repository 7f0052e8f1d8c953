package httploop

import (
	"net/netip"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/dial"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
)

const (
	// idleLife is how long a connection to a backend waits for another request.
	idleLife = 15 * time.Second
	// maxIdle bounds those connections, for one backend on one loop.
	maxIdle = 1024
)

// upstream is a connection to a backend. It is in use by an exchange, kept by a
// session, or in an idle list.
type upstream struct {
	loop.Socket
	idleKey

	exchange *exchange
	keeper   *session
	list     *idleList

	older, newer *upstream
	idleSince    time.Duration
	tuned        bool
	loggedIn     bool // it has carried credentials that bind it to its client
}

var _ accept.Conn = (*upstream)(nil)

// idleKey tells which requests a connection can serve.
type idleKey struct {
	backend   *pool.Backend
	handshake *dial.Handshake
}

func (u *upstream) Ready(events loop.Events) {
	if x := u.exchange; x != nil {
		x.session.note(&u.Socket, events)
		x.session.pump()
		return
	}
	u.Note(events)
	if !u.quiet() {
		u.discard()
	}
}

// quiet reports whether the backend has neither closed nor spoken out of turn.
func (u *upstream) quiet() bool {
	return (!u.Readable() || len(u.Receive()) == 0) && !u.Drained() && !u.Failed() && !u.Finished()
}

// LocalAddr matches no floating address: the session is cut for those.
func (u *upstream) LocalAddr() netip.AddrPort { return netip.AddrPort{} }

func (u *upstream) SocketTo(backend *pool.Backend) *loop.Socket {
	if u.backend != backend {
		return nil
	}
	return &u.Socket
}

// Reset lets a request that can be sent again go to another backend.
func (u *upstream) Reset() {
	if x := u.exchange; x != nil {
		x.session.client.Yield()
		x.reused = false
		x.brokeOff()
	} else {
		u.wakeUp()
		u.Socket.Reset()
	}
}

func (u *upstream) restWith(s *session) {
	if s.kept != nil {
		s.kept.discard()
	}
	s.kept, u.keeper, u.idleSince = u, s, s.loopState.loop.Now()
}

// wakeUp takes an idle connection from where it rests.
func (u *upstream) wakeUp() {
	if u.keeper != nil {
		u.keeper.kept, u.keeper = nil, nil
	} else {
		u.list.remove(u)
	}
}

func (u *upstream) discard() {
	u.wakeUp()
	u.Close()
}

// idlePool is a loop's connections that any client may use.
type idlePool struct {
	loop  *loop.Loop
	lists map[idleKey]*idleList
	timer loop.Timer // set while there are lists
}

// idleList is used from its newest end, so that spare connections grow old.
type idleList struct {
	oldest, newest *upstream
	size           int
}

func (p *idlePool) newest(key idleKey) *upstream {
	if list := p.lists[key]; list != nil {
		return list.newest
	}
	return nil
}

func (p *idlePool) put(u *upstream) {
	list := p.lists[u.idleKey]
	if list == nil {
		if len(p.lists) == 0 {
			p.loop.Schedule(&p.timer, time.Second, p)
		}
		list = &idleList{}
		p.lists[u.idleKey] = list
	}
	if list.size == maxIdle {
		list.oldest.discard()
	}
	u.list, u.older, u.idleSince = list, list.newest, p.loop.Now()
	if list.newest != nil {
		list.newest.newer = u
	} else {
		list.oldest = u
	}
	list.newest = u
	list.size++
}

// Expire closes the connections that are old, or whose backend is out of service.
func (p *idlePool) Expire() {
	for key, list := range p.lists {
		withdrawn := key.backend.Withdrawn()
		for list.oldest != nil && (withdrawn || p.loop.Now()-list.oldest.idleSince >= idleLife) {
			list.oldest.discard()
		}
		if list.size == 0 {
			delete(p.lists, key)
		}
	}
	if len(p.lists) > 0 {
		p.loop.Schedule(&p.timer, time.Second, p)
	}
}

func (l *idleList) remove(u *upstream) {
	if u.older != nil {
		u.older.newer = u.newer
	} else {
		l.oldest = u.newer
	}
	if u.newer != nil {
		u.newer.older = u.older
	} else {
		l.newest = u.older
	}
	u.list, u.older, u.newer = nil, nil, nil
	l.size--
}
