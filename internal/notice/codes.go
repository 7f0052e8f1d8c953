package notice

// The warnings.
var (
	// Nodes and the network between them
	NoAddress           = warning("no-address", SeverityProblem, "Wait for DHCP, or correct `network`.", inMessage)
	NodeUnresolved      = warning("node-unresolved", SeverityWarning, "Correct DNS or the name.")
	GossipPort          = warning("gossip-port", SeverityWarning, "Stop the other program, or change `port`.")
	DiscoveryPort       = warning("discovery-port", SeverityWarning, "Stop the other program, or change `port`.")
	GossipFiltered      = warning("gossip-filtered", SeverityWarning, "Open TCP and UDP port 7641.", inMessage)
	PeerUnreachable     = warning("peer-unreachable", SeverityWarning, "If it lasts, open the nodes' TCP port for commands, by default 7642.")
	HeartbeatsBlocked   = warning("heartbeats-blocked", SeverityWarning, "Open UDP port 7640.", inMessage)
	OneWayLoss          = warning("one-way-loss", SeverityWarning, "Check its firewall and its link.", inMessage)
	DuplicateName       = warning("duplicate-name", SeverityWarning, "Rename them and restart drover there.", inMessage)
	DuplicateID         = warning("duplicate-id", SeverityProblem, "On each copy, stop drover and move its data folder aside.", inMessage)
	ClonedData          = warning("cloned-data", SeverityProblem, "Stop the clone and move its data folder aside.", inMessage)
	WrongSecret         = warning("wrong-secret", SeverityWarning, "Stop the newcomer, move its data folder aside, and give it the cluster's secret.", inMessage)
	OtherCluster        = warning("other-cluster", SeverityWarning, "If both clusters belong on the LAN, give them different `port`.", inMessage)
	NewerProtocol       = warning("newer-protocol", SeverityWarning, "Upgrade this node.", inMessage)
	IncompatibleVersion = warning("incompatible-version", SeverityWarning, "Upgrade one release at a time.", inMessage)
	ForgottenNodeRuns   = warning("node-forgotten", SeverityWarning, "Stop it.", inMessage)
	WitnessUnknown      = warning("witness-unknown", SeverityWarning, "Correct `witness`, or start that machine.")
	ClockSkew           = warning("clock-skew", SeverityWarning, "Run NTP on both.")
	DataFolder          = warning("data-folder", SeverityWarning, "Repair the disk, and restart drover.")
	MembersNotSaved     = warning("members-not-saved", SeverityWarning, "Free some disk space, or upgrade if the file is from a newer drover.")

	// Floating addresses
	Isolated           = warning("isolated", SeverityProblem, "Check its link and its firewall.", inMessage)
	HolderUnheard      = warning("holder-unheard", SeverityWarning, "Check the network between the two.", inMessage)
	TwoHolders         = warning("two-holders", SeverityProblem, "Check the network between the holders. One yields within seconds, unless it runs an earlier release.")
	LinkFaulty         = warning("link-faulty", SeverityWarning, "Check this node's switch port and its VLAN. Addresses go to the nodes that reach more.")
	LinkSplit          = warning("link-split", SeverityWarning, "Check the switch ports and VLANs of both nodes. No other host shows which of them is cut off.")
	GatewayUnreachable = warning("gateway-unreachable", SeverityProblem, "Check the gateway. No node reaches it better, so no address moves.")
	MovesStopped       = warning("moves-stopped", SeverityProblem, "Remove the cause on any node; a NAT rule is often a container's host port. `drover move` still works.")
	AddressInUse       = warning("address-in-use", SeverityProblem, "Find that machine by its MAC, and take the IP from it.")
	NoMajority         = warning("no-majority", SeverityProblem, "Bring voters back, or mend the network. If they are gone for good, `drover forget` them or, without a quorum, run `drover store recover`.")
	LeaseRefused       = warning("lease-refused", SeverityProblem, "Upgrade those voters, free some space on their disks, or check the network to them.")
	LeasesNotSaved     = warning("leases-not-saved", SeverityWarning, "Free some disk space.")
	AcquireFailed      = warning("acquire-failed", SeverityProblem, "Read its output in the warning.", inMessage, alsoEvent)
	PacketFilter       = warning("packet-filter", SeverityWarning, "Give drover `CAP_NET_ADMIN` and a kernel with nftables.")
	SharingOnBridge    = warning("sharing-on-bridge", SeverityWarning, "Give drover `CAP_BPF` and Linux 5.9 or later, or use another port.")
	VRRPMismatch       = warning("vrrp-mismatch", SeverityProblem, "Make that router's settings and the address's agree.")
	VRRPCollision      = warning("vrrp-collision", SeverityWarning, "Give one of the two another ID.", inMessage)
	VRRPLink           = warning("vrrp-link", SeverityWarning, "Check that the interface is up with an address of its own, and that drover has `CAP_NET_RAW`.")
	AddressMisrouted   = warning("address-misrouted", SeverityWarning, "Write the IP with its prefix length, or give each link a subnet of its own.", inMessage)

	// Balancers and DNS
	SelfCheckFailed   = warning("self-check-failed", SeverityProblem, "If it lasts, run `drover doctor`. A stuck worker is replaced.", alsoEvent)
	SelfCheckBlocked  = warning("self-check-blocked", SeverityWarning, "Stop the program that has the port, or change `port`.")
	PortClosed        = warning("port-closed", SeverityProblem, "Open the port in this node's firewall; `drover doctor` gives the commands.")
	PortCaptured      = warning("port-captured", SeverityProblem, "Stop the program that made the rule, such as a container with that host port, or choose another port.")
	ListenFailed      = warning("listen-failed", SeverityProblem, "If the port is taken, stop the program that has it, or choose another.")
	PortOccupied      = warning("port-occupied", SeverityWarning, "Set `share_port: true`.", inMessage)
	NoBackendUp       = warning("no-backend-up", SeverityProblem, "Start or resume a backend, or correct the balancer's `backends` and `check`.")
	ReadinessUnknown  = warning("readiness-unknown", SeverityWarning, "Give it a token and a `ca`, or a client certificate.", inMessage)
	BackendUnresolved = warning("backend-unresolved", SeverityWarning, "Correct that entry of `backends`, or what it refers to.", alsoEvent)
	BackendNameStale  = warning("backend-name-stale", SeverityWarning, "Check the DNS servers that this node asks.", alsoEvent)
	BackendLoop       = warning("backend-loop", SeverityWarning, "Correct the balancer's `backends` or `listen`.", alsoEvent)
	OutOfDescriptors  = warning("out-of-descriptors", SeverityProblem, "Raise `LimitNOFILE`, or `ulimit -n`.", inMessage, alsoEvent)
	OutOfPorts        = warning("out-of-ports", SeverityProblem, "Widen `net.ipv4.ip_local_port_range` or add backends, and keep TCP timestamps on.", inMessage, alsoEvent)
	OutOfMemory       = warning("out-of-memory", SeverityProblem, "Free some, or raise `MemoryMax` or `TasksMax`.", inMessage, alsoEvent)
	KernelFallback    = warning("kernel-fallback", SeverityWarning, "Remove the cause, or set `path: proxy`.", alsoEvent)
	KernelUncopied    = warning("kernel-uncopied", SeverityWarning, "Open the nodes' TCP port for copies, by default 7640, or see why that node falls back.")
	DNSUpstreamDown   = warning("dns-upstream-down", SeverityWarning, "Check that server.", alsoEvent)
	DNSLoop           = warning("dns-loop", SeverityWarning, "Name another, or change that server.", inMessage, alsoEvent)

	// The config
	ConfigDrift    = warning("config-drift", SeverityWarning, "Bring the files up to date, and edit again.", inMessage, alsoEvent)
	ConfigLocal    = warning("config-local", SeverityWarning, "Bring the quorum back, or read why it cannot become a revision.", inMessage, alsoEvent)
	ConfigConflict = warning("config-conflict", SeverityWarning, "Merge it, or dismiss it.", inMessage, alsoEvent)
	ConfigBehind   = warning("config-behind", SeverityWarning, "Read the reason; often the node needs an upgrade.", inMessage)
	ConfigRefused  = warning("config-refused", SeverityWarning, "Read the reason; `drover check` lists the errors in files.", inMessage, alsoEvent)
	ConfigLocked   = warning("config-locked", SeverityWarning, "If all nodes say so, put the former secret in `secret.second` and reload.", inMessage)
	ConfigNotSaved = warning("config-not-saved", SeverityWarning, "Free some disk space.")
	SecretRotation = warning("secret-rotation", SeverityNote, "Finish the rotation.", inMessage)

	// The store
	StoreUnfounded = warning("store-unfounded", SeverityWarning, "Start the missing founders, or run `drover store found`.", inMessage)
	StoreNoQuorum  = warning("store-no-quorum", SeverityProblem, "Bring voters back, or run `drover store recover`.", inMessage)
	StoreVoterDown = warning("store-voter-down", SeverityWarning, "Bring it back or add a machine. If it is gone for good, `drover forget` it.")
	StoreTwoNodes  = warning("store-two-nodes", SeverityNote, "Add a third, which may be a witness.", inMessage)
	StoreWhere     = warning("store-where", SeverityWarning, "Correct it, or the nodes' labels.")
	StoreSplit     = warning("store-split", SeverityProblem, "Nothing, if it passes. Else upgrade all nodes, or give the store that is to survive a quorum, as it says.", inMessage)
	StoreDiverged  = warning("store-diverged", SeverityWarning, "Look at what was kept, then move it away.", inMessage, alsoEvent)
	StoreFull      = warning("store-full", SeverityProblem, "Delete their keys, or apply a larger `store.quota`.", inMessage)
	StoreUnable    = warning("store-unable", SeverityWarning, "Read the reason.", inMessage)
	StoreStalled   = warning("store-stalled", SeverityWarning, "Ask another node meanwhile.")
	StoreCrashed   = warning("store-crashed", SeverityWarning, "Ask another node meanwhile.")
	StorePort      = warning("store-port", SeverityWarning, "Stop the other program, or change `port`.")
	StoreGateway   = warning("store-gateway", SeverityWarning, "Stop the other program, or change `port`.")
	StoreRecords   = warning("store-records", SeverityWarning, "Upgrade this node, or install the secret that it lacks as `secret.second`.")
	StoreSnapshot  = warning("store-snapshot", SeverityWarning, "Free some disk space.")
	SlowDisk       = warning("slow-disk", SeverityWarning, "Put the data folder on a faster disk, or choose other nodes with `store.where`.")

	// Services
	ServiceHalted    = warning("service-halted", SeverityWarning, "Read its output with `drover logs`, then correct the config or run `drover rollback`.")
	ServiceDegraded  = warning("service-degraded", SeverityWarning, "`drover events` has the reason for every start and stop.")
	ServiceAtRisk    = warning("service-at-risk", SeverityWarning, "Add replicas or nodes, so that the service is spread further.")
	ServiceMisplaced = warning("service-misplaced", SeverityWarning, "Add a node that suits it, or relax the rule.")
	DataDisputed     = warning("data-disputed", SeverityWarning, "Compare the folders that `drover data` lists, and choose one with `drover data use REPLICA NODE`.")
	ServiceOutdated  = warning("service-outdated", SeverityWarning, "Read why it cannot be replaced.", inMessage)

	// Jobs
	JobFailed  = warning("job-failed", SeverityWarning, "Read its output with `drover logs`, and run it again with `drover job run` if that is safe.", alsoEvent)
	JobMissed  = warning("job-missed", SeverityWarning, "`drover job history` lists what was missed, and `drover job run` runs the job now.", alsoEvent)
	JobBlocked = warning("job-blocked", SeverityWarning, "Read the reason.", inMessage)

	// Kubernetes
	KubernetesKubeconfig  = warning("kubernetes-kubeconfig", SeverityWarning, "Put a working kubeconfig there.", alsoEvent)
	KubernetesUnreachable = warning("kubernetes-unreachable", SeverityWarning, "Try the same kubeconfig with kubectl on that node.", alsoEvent)
	KubernetesStatus      = warning("kubernetes-status", SeverityWarning, "Check that the kubeconfig's user has the rights in packaging/kubernetes/rbac-services.yaml.", alsoEvent)
	KubernetesEndpoints   = warning("kubernetes-endpoints", SeverityWarning, "Read the reason in the warning.", inMessage, alsoEvent)
	KubernetesBehind      = warning("kubernetes-behind", SeverityWarning, "Bring the quorum back, or upgrade a node that is older than the state.", inMessage)
	KubernetesProcess     = warning("kubernetes-process", SeverityWarning, "Read the reason in the warning, and the log.", inMessage)
	KubernetesService     = warning("kubernetes-service", SeverityWarning, "Read the reason, and correct the Service or the config.", inMessage)
	KubernetesIngress     = warning("kubernetes-ingress", SeverityWarning, "Read the reason, and correct the Ingress or its Secret.", inMessage)
	KubernetesVolumes     = warning("kubernetes-volumes", SeverityWarning, "Read the reason.", inMessage, alsoEvent)
	KubernetesAddons      = warning("kubernetes-addons", SeverityWarning, "Read the reason. If an older object is in the way, delete it.", inMessage, alsoEvent)
	KubernetesNode        = warning("kubernetes-node", SeverityWarning, "Read the reason. `kubectl describe node` has all of a node's.", inMessage, alsoEvent)
	KubernetesNodeDown    = warning("kubernetes-node-down", SeverityWarning, "Bring the node back, or remove it for good with `kubectl delete node` once it is off.")
	KubernetesSpread      = warning("kubernetes-spread", SeverityWarning, "If its user may not hold the Lease, apply `rbac-spread.yaml` or set `spread: false`.", inMessage, alsoEvent)
	KubernetesUneven      = warning("kubernetes-uneven", SeverityWarning, "Read the reason.", inMessage, alsoEvent)

	// The dashboard, the webhook and the admin socket
	WebDown           = warning("web-down", SeverityWarning, "Read the reason in the warning, and the log.", inMessage)
	WebhookFailed     = warning("webhook-failed", SeverityWarning, "Check the receiver, and the settings under `webhook`.")
	AdminSocketFailed = warning("admin-socket-failed", SeverityWarning, "Correct `admin_socket`.")
)

// symptoms are the warnings that each cause hides while it lasts: on its own node,
// or on all if it is about the cluster. None is graver than its cause.
var symptoms = map[Code][]Code{
	NoAddress:             {Isolated, NodeUnresolved, VRRPLink},
	Isolated:              {NodeUnresolved, BackendNameStale, DNSUpstreamDown, KubernetesUnreachable, WebhookFailed},
	GossipPort:            {GossipFiltered},
	DuplicateID:           {ClonedData},
	NewerProtocol:         {IncompatibleVersion},
	DataFolder:            {ConfigNotSaved, MembersNotSaved, LeasesNotSaved},
	PacketFilter:          {SharingOnBridge},
	OutOfDescriptors:      {BackendNameStale},
	OutOfPorts:            {BackendNameStale},
	OutOfMemory:           {BackendNameStale},
	ConfigLocked:          {ConfigDrift, StoreRecords},
	ConfigNotSaved:        {MembersNotSaved},
	StoreNoQuorum:         {KubernetesBehind},
	StoreUnfounded:        {KubernetesBehind},
	ServiceHalted:         {ServiceOutdated},
	ServiceDegraded:       {ServiceAtRisk},
	KubernetesUnreachable: {KubernetesStatus, KubernetesSpread},
}
