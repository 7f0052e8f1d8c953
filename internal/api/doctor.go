package api

import (
	"net/http"

	"drover/internal/notice"
)

// PostDoctor makes a node and its peers probe their machines and the network.
var PostDoctor = Route[DoctorRequest, Diagnosis]{http.MethodPost, "/v1/doctor"}

// DoctorRequest asks for a diagnosis.
type DoctorRequest struct {
	Hosts []string `json:"hosts,omitempty"` // machines to probe beside the known nodes
}

// Diagnosis is what `drover doctor` found.
type Diagnosis struct {
	Node     string    `json:"node"`     // where it was made
	Examined []string  `json:"examined"` // the nodes that looked at themselves
	Probed   []string  `json:"probed"`   // the machines that were seen only from outside
	Passed   []string  `json:"passed"`   // the topics that were checked and have no finding
	Findings []Finding `json:"findings"` // the gravest first
}

// Finding is one cause, and what to do about it. Its code is stable.
type Finding struct {
	Severity notice.Severity `json:"severity"`
	Topic    string          `json:"topic"`
	Code     string          `json:"code"`
	Nodes    []string        `json:"nodes"` // where to act; empty if on none in particular
	Message  string          `json:"message"`
	Advice   string          `json:"advice,omitempty"`
	Commands []Remedy        `json:"commands,omitempty"`
}

// Remedy is a shell command for the machines that use a tool, such as firewalld.
type Remedy struct {
	Tool    string `json:"tool"`
	Command string `json:"command"`
}
