package proc

import (
	"bufio"
	"os"
	"strconv"
	"strings"

	"drover/internal/config"
)

// Listener is a socket that waits for connections, or for datagrams from anyone.
type Listener struct {
	config.Endpoint
	Inode uint64
}

// Listeners lists those of this process's network.
func Listeners() (found []Listener) {
	const listening, unconnected = "0A", "07"
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		file, err := os.Open("/proc/self/net/" + table)
		if err != nil {
			continue
		}
		protocol, lines := config.Protocol(table[:3]), bufio.NewScanner(file)
		for lines.Scan(); lines.Scan(); { // after the heading
			fields := strings.Fields(lines.Text())
			if len(fields) < 10 || protocol == config.TCP && fields[3] != listening {
				break // listeners come first, and a busy balancer has very many connections
			}
			if inode, err := strconv.ParseUint(fields[9], 10, 64); err == nil && (protocol == config.TCP || fields[3] == unconnected) {
				found = append(found, Listener{config.Endpoint{Protocol: protocol, Addr: endpoint(fields[1])}, inode})
			}
		}
		file.Close()
	}
	return found
}
