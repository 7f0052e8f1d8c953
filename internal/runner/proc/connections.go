package proc

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// Connections counts the TCP connections in a process's network that may still
// be owed an answer, and whose local end matches.
func Connections(pid int, match func(local netip.AddrPort) bool) (count int) {
	const established, synReceived, closeWait = "01", "03", "08"
	for _, table := range []string{"tcp", "tcp6"} {
		file, err := os.Open(fmt.Sprintf("/proc/%d/net/%s", pid, table))
		if err != nil {
			continue
		}
		// proc_net(5): "slot: local remote state ...".
		for lines := bufio.NewScanner(file); lines.Scan(); {
			fields := strings.Fields(lines.Text())
			if len(fields) > 3 && (fields[3] == established || fields[3] == synReceived || fields[3] == closeWait) && match(endpoint(fields[1])) {
				count++
			}
		}
		file.Close()
	}
	return count
}

// endpoint reads ADDRESS:PORT in hexadecimal, where each four bytes of the
// address were printed as a number in the machine's own order.
func endpoint(text string) netip.AddrPort {
	address, digits, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(address)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	ip, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(digits, 16, 16)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port))
}
