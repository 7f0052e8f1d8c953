package api

import "net/http"

// The routes of the store.
var (
	PostForget      = Route[ForgetRequest, None]{http.MethodPost, "/v1/forget"}
	PostFound       = Route[Confirmation, Upheaval]{http.MethodPost, "/v1/store/found"}
	PostRecover     = Route[Confirmation, Upheaval]{http.MethodPost, "/v1/store/recover"}
	PostCredentials = Route[CredentialsRequest, Credentials]{http.MethodPost, "/v1/store/credentials"}
)

// ForgetRequest names a node that is gone for good.
type ForgetRequest struct {
	Node string `json:"node"`
}

// Confirmation tells a destructive call to act, and not only to describe.
type Confirmation struct {
	Confirmed bool `json:"confirmed"`
}
