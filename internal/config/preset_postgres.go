package config

import (
	"errors"
	"fmt"
	"strconv"
)

// leastPostgresNodes leaves a primary, its synchronous standby and the store's quorum after one failure.
const leastPostgresNodes = 3

func (p Preset) checkPostgres() error {
	count, err := strconv.Atoi(p.nodeList())
	if err != nil {
		count = len(p.Nodes)
	}
	switch {
	case len(p.Address) == 0:
		return errors.New("the preset postgres needs --address, which goes into its certificate")
	case len(p.Backends) > 0 || p.Port != 0 || len(p.Machines) > 0 || len(p.Forward) > 0:
		return errors.New("the preset postgres runs on drover's own nodes, and takes no --backend, --listen-port, --machine or --forward")
	case count < leastPostgresNodes:
		return fmt.Errorf("the preset postgres needs %d nodes or more, not %d: it confirms a commit only when two have it, and one may fail",
			leastPostgresNodes, count)
	}
	return nil
}
