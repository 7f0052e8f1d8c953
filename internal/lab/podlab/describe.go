package podlab

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// describeScript shows a node's view, and the end of each log on its disk: those of replicas and of pods.
const describeScript = `drover status; drover events | tail -n 40; find /var/lib/drover /var/log -name '*.log' -size +0 -exec tail -v -n 15 {} + | cut -c -300`

// Describe is what helps to explain a failure: the objects, and each machine's status and logs.
func (l *Lab) Describe(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var text strings.Builder
	add := func(title, output string, err error) {
		fmt.Fprintf(&text, "\n--- %s\n%s", title, output)
		if err != nil {
			fmt.Fprintln(&text, err)
		}
	}
	for _, m := range l.Machines {
		output, err := m.Run(ctx, "sh", "-c", describeScript)
		add(m.Name, output, err)
	}
	if l.cluster != nil {
		for _, kinds := range []string{"nodes,pods,services,endpointslices", "events"} {
			output, err := l.cluster.Kubectl(ctx, "get", kinds, "--all-namespaces", "--output=wide", "--request-timeout=10s")
			add(kinds, output, err)
		}
	}
	return text.String()
}
