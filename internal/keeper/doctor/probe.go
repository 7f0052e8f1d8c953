package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
	"drover/internal/wakeup"
)

// A probe's payload starts with zeros, which neither drover nor a VRRP router takes
// for a message of its own.
const (
	visitAt     = 4
	idAt        = 8
	payloadSize = 12
)

// connectTimeout outlasts the retransmission of a SYN.
const connectTimeout = 2300 * time.Millisecond

// outcome is what the sender of a probe learns.
type outcome string

const (
	silent   outcome = "silent"
	accepted outcome = "accepted"
	closed   outcome = "closed"   // the host says that nothing listens
	rejected outcome = "rejected" // by an ICMP error that a host would not send for a closed port
	denied   outcome = "denied"   // by the sender's own firewall
	noRoute  outcome = "no-route"
	unsent   outcome = "unsent" // for a reason that says nothing about the path
)

type attempt struct {
	Outcome outcome `json:"outcome"`
	Mark    mark    `json:"mark"`
	Size    int     `json:"size,omitempty"`
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return accepted
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, unix.EMSGSIZE), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.EAGAIN):
		return silent
	case errors.Is(err, unix.ECONNREFUSED):
		return closed
	case errors.Is(err, unix.EPERM):
		return denied
	case errors.Is(err, unix.ENETUNREACH):
		return noRoute
	case errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOPROTOOPT):
		return rejected
	}
	return unsent
}

// probeSocket is of the family of the probe's target.
type probeSocket struct {
	*os.File
	to  unix.Sockaddr
	fd  int
	raw syscall.RawConn
	v4  bool
}

// option picks the family's level and name.
func (s probeSocket) option(v4, v6 int) (level, name int) {
	if s.v4 {
		return unix.SOL_IP, v4
	}
	return unix.SOL_IPV6, v6
}

func (s probeSocket) set(v4, v6, value int) error {
	level, name := s.option(v4, v6)
	return unix.SetsockoptInt(s.fd, level, name, value)
}

func (s *session) send(ctx context.Context, visit uint32, p probe) attempt {
	kind := map[uint8]int{unix.IPPROTO_TCP: unix.SOCK_STREAM, unix.IPPROTO_UDP: unix.SOCK_DGRAM, protocolVRRP: unix.SOCK_RAW}[p.Protocol]
	domain, to := socket.Address(p.To, p.Port)
	fd, err := unix.Socket(domain, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(p.Protocol))
	if err != nil {
		return attempt{Outcome: unsent}
	}
	sock := probeSocket{File: os.NewFile(uintptr(fd), "probe"), fd: fd, to: to, v4: p.To.Is4()}
	defer sock.Close()
	sock.raw, err = sock.SyscallConn()
	if places := s.places[p.Address]; err == nil && p.To.IsMulticast() && len(places) > 0 {
		err = errors.Join(unix.BindToDevice(fd, places[0].Interface), sock.set(unix.IP_MULTICAST_LOOP, unix.IPV6_MULTICAST_LOOP, 0),
			sock.set(unix.IP_MULTICAST_TTL, unix.IPV6_MULTICAST_HOPS, 255))
	} else if err == nil && s.self.Addr.Is4() == sock.v4 {
		_, own := socket.Address(s.self.Addr, 0)
		err = unix.Bind(fd, own)
	}
	switch {
	case err != nil:
		return attempt{Outcome: unsent}
	case p.Protocol == unix.IPPROTO_TCP:
		return sock.connect(p)
	}
	return sock.repeat(ctx, visit, p)
}

func (s probeSocket) connect(p probe) attempt {
	if errors.Join(unix.SetsockoptInt(s.fd, unix.SOL_TCP, unix.TCP_MAXSEG, probeMSS), s.set(unix.IP_RECVERR, unix.IPV6_RECVERR, 1),
		s.SetDeadline(time.Now().Add(connectTimeout))) != nil {
		return attempt{Outcome: unsent}
	}
	result := attempt{Mark: mark{Protocol: p.Protocol}}
	var failure error
	ended := func(fd uintptr) bool {
		failure = unix.Connect(int(fd), s.to) // called again, it tells how the first call ended
		if result.Mark.ID == 0 {
			result.Mark.ID = uint32(s.localPort())<<16 | uint32(p.Port)
		}
		return !errors.Is(failure, unix.EINPROGRESS) && !errors.Is(failure, unix.EALREADY)
	}
	// On a busy machine the deadline may pass while the answer waits.
	if err := s.raw.Write(ended); err != nil && !ended(uintptr(s.fd)) {
		failure = err
	}
	// A closed TCP port answers with a reset, and only a firewall with ICMP.
	if result.Outcome = outcomeOf(failure); result.Outcome == closed {
		if _, _, _, _, err := unix.Recvmsg(s.fd, make([]byte, 1), make([]byte, 128), unix.MSG_ERRQUEUE); err == nil {
			result.Outcome = rejected
		}
	}
	return result
}

func (s probeSocket) localPort() int {
	switch own, _ := unix.Getsockname(s.fd); own := own.(type) {
	case *unix.SockaddrInet4:
		return own.Port
	case *unix.SockaddrInet6:
		return own.Port
	}
	return 0
}

// repeat sends a datagram several times, as any may be lost.
func (s probeSocket) repeat(ctx context.Context, visit uint32, p probe) attempt {
	rounds, pause := 3, 80*time.Millisecond
	if p.Blind {
		rounds, pause = 5, 1050*time.Millisecond // a host earns one ICMP error a second
	}
	result := attempt{Outcome: silent, Mark: mark{Protocol: p.Protocol, ID: uint32(p.ID)}}
	if err := errors.Join(s.set(unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DO), s.set(unix.IP_TTL, unix.IPV6_UNICAST_HOPS, 255)); err != nil {
		return attempt{Outcome: unsent}
	}
	headers := udpHeader + 40
	if s.v4 {
		headers = udpHeader + 20
	}
	for round := 0; round < rounds && result.Outcome == silent && ctx.Err() == nil; round++ {
		// Connecting again reads the MTU again, which a router may have lowered.
		err := unix.Connect(s.fd, s.to)
		if err == nil && p.Size > 0 {
			level, name := s.option(unix.IP_MTU, unix.IPV6_MTU)
			result.Size, err = unix.GetsockoptInt(s.fd, level, name)
			result.Size = min(result.Size, p.Size, largestMTU)
		}
		if err == nil {
			payload := make([]byte, max(payloadSize, result.Size-headers))
			binary.BigEndian.PutUint32(payload[visitAt:], visit)
			binary.BigEndian.PutUint32(payload[idAt:], uint32(p.ID))
			_, err = unix.Write(s.fd, payload)
		}
		if err == nil && p.Protocol == protocolVRRP { // a raw socket would read other routers' adverts
			wakeup.Sleep(ctx, pause)
			continue
		}
		if err == nil {
			err = s.SetReadDeadline(time.Now().Add(pause))
		}
		if err == nil {
			_, err = s.Read(make([]byte, 1))
		}
		result.Outcome = outcomeOf(err)
	}
	return result
}
