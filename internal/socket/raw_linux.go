package socket

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Address gives an IP and a port as the kernel takes them.
func Address(ip netip.Addr, port uint16) (family int, address unix.Sockaddr) {
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: int(port)}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: int(port)}
}

// Checksum is the Internet checksum of RFC 1071.
func Checksum(data []byte) uint16 {
	var sum uint64
	for i, b := range data {
		sum += uint64(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
