package api

// None is the body of a request or answer that says nothing.
type None struct{}

// MoveRequest asks for a planned move of a floating address.
type MoveRequest struct {
	Address string `json:"address"`      // its name, or one of its IPs
	To      string `json:"to,omitempty"` // empty: the first standby
}

// Move is a finished move. From equals To if there was nothing to do.
type Move struct {
	Address string `json:"address"`
	From    string `json:"from"`
	To      string `json:"to"`
	// Reason, in a WhatIf, is why there is no To although a node may be fit.
	Reason string `json:"reason,omitempty"`
}

// DrainRequest asks a node to give up its addresses, or to take part again.
type DrainRequest struct {
	Node   string `json:"node"`
	Resume bool   `json:"resume,omitempty"`
	Force  bool   `json:"force,omitempty"` // even if a service cannot spare its replicas

	DeleteEmptyDirs bool `json:"delete_emptydir_data,omitempty"`
	KeepPods        bool `json:"keep_pods,omitempty"` // leave Kubernetes alone
}

// DrainResult says where a drained node's addresses went.
type DrainResult struct {
	Node  string   `json:"node"`
	Moves []Move   `json:"moves"`
	Kept  []string `json:"kept"` // addresses that no other node could serve as well

	KubernetesNode string `json:"kubernetes_node,omitempty"` // whose pods leave, or that is uncordoned
	Worker         bool   `json:"worker,omitempty"`          // it is a node of Kubernetes alone
	Vote           bool   `json:"vote,omitempty"`            // the store cannot do without its vote, which is to move
	Note           string `json:"note,omitempty"`            // what has been left undone
}

// Process describes the keeper that answers.
type Process struct {
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// Upgrades counts the upgrades that have ended, well or not.
	Upgrades     int    `json:"upgrades"`
	UpgradeError string `json:"upgrade_error,omitempty"` // why the last one failed
}
