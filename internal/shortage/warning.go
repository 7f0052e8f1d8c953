package shortage

import "drover/internal/notice"

// Warning says what the shortage does, and how to end it.
func (k Kind) Warning() notice.Warning {
	switch k {
	case Ports:
		return notice.OutOfPorts.Warn("new connections fail for lack of source ports; widen net.ipv4.ip_local_port_range " +
			"or add backends, and keep TCP timestamps on at both ends so that ports can be reused")
	case Descriptors:
		return notice.OutOfDescriptors.Warn("new connections are refused for lack of file descriptors; " +
			"each needs two, so raise the limit (LimitNOFILE, ulimit -n)")
	}
	return notice.OutOfMemory.Warn("the kernel has no memory for sockets or processes, so connections and checks wait or fail; " +
		"free some, or raise the service's limits (MemoryMax, TasksMax)")
}
