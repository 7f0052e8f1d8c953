package api

import "net/http"

// The routes of replicas' data.
var (
	GetData     = Route[None, []DataFolder]{http.MethodGet, "/v1/data"}
	PostUseData = Route[UseDataRequest, DataInUse]{http.MethodPost, "/v1/data/use"}
)

// DataFolder is a replica's folder on one node.
type DataFolder struct {
	Service string      `json:"service"`
	Index   int         `json:"index"`
	Node    string      `json:"node"`
	Down    bool        `json:"down,omitempty"` // Content is what the node said last
	Content DataContent `json:"content"`
	Use     DataUse     `json:"use"`
}

// DataContent is what a folder holds.
type DataContent string

// The contents of a folder.
const (
	DataPresent  DataContent = "data"
	DataArriving DataContent = "arriving" // it is still being copied in
	DataEmpty    DataContent = "empty"    // or missing
	DataUnknown  DataContent = "unknown"
)

// DataUse is what a folder is to its replica.
type DataUse string

// The uses of a folder.
const (
	DataHome      DataUse = "home" // the replica runs there, or nowhere
	DataAbandoned DataUse = "abandoned"
	DataUnused    DataUse = "unused"
)

// UseDataRequest says on which node a replica's data lies.
type UseDataRequest struct {
	Replica string `json:"replica"`
	Node    string `json:"node"`
}

// DataInUse names the nodes whose folders of the replica are abandoned.
type DataInUse struct {
	Abandoned []string `json:"abandoned"`
}
