// Command placement times one decision that places every replica of a simulated
// cluster, and the one after it.
package main

import (
	"fmt"
	"os"
	"time"

	"drover/internal/config"
	"drover/internal/placement"
)

func main() {
	fmt.Println("| Nodes | Replicas | Services | Placing all | Looking again |\n|---|---|---|---|---|")
	for _, nodes := range []int{1000, 10_000} {
		for _, size := range []int{10 * nodes, 100, 5} {
			if err := measure(cluster(nodes, 10*nodes/size, size)); err != nil {
				fmt.Fprintln(os.Stderr, err)
				os.Exit(1)
			}
		}
	}
}

// cluster has 5 zones, and racks of 20. Each service is spread over both, has the
// tightest `max_per` that fits, and `majority`. A tenth conflict with another tenth.
func cluster(nodes, services, size int) (state placement.State) {
	for i := range nodes {
		state.Nodes = append(state.Nodes, placement.Node{
			Name: fmt.Sprint("n", i), Capacity: config.Resources{MilliCPU: 16_000, Memory: 64 << 30},
			Labels: config.Labels{"zone": fmt.Sprint(i / 20 % 5), "rack": fmt.Sprint(i / 20)},
		})
	}
	for i := range services {
		s := placement.Service{
			Name: fmt.Sprintf("kind%d-%d", i%10, i), Replicas: size, Spread: []string{"zone", "rack"}, Majority: "zone",
			MaxPer: map[string]int{config.NodeLabel: (size + nodes - 1) / nodes},
		}
		if i%10 == 0 {
			s.Conflicts = []string{"kind1-*"}
		}
		s.Resources = config.Resources{MilliCPU: int64(250 * (1 + i%4)), Memory: 1 << 30}
		state.Services = append(state.Services, s)
	}
	return state
}

func measure(state placement.State) error {
	began := time.Now()
	first := placement.Decide(state)
	placing := time.Since(began)
	if len(first.Waiting) > 0 {
		return fmt.Errorf("%d replicas were not placed", len(first.Waiting))
	}
	state.Replicas = first.Replicas
	for i := range state.Replicas {
		state.Replicas[i].Phase = placement.Ready
	}
	began = time.Now()
	placement.Decide(state)
	fmt.Printf("| %d | %d | %d | %.2f s | %.2f s |\n", len(state.Nodes), len(state.Replicas), len(state.Services), placing.Seconds(), time.Since(began).Seconds())
	return nil
}
