package api

import "net/http"

// The routes of the control API.
var (
	GetStatus   = Route[None, Status]{http.MethodGet, "/v1/status"}
	GetEvents   = Route[None, []Event]{http.MethodGet, "/v1/events"}
	GetProcess  = Route[None, Process]{http.MethodGet, "/v1/process"}
	PostMove    = Route[MoveRequest, Move]{http.MethodPost, "/v1/move"}
	PostDrain   = Route[DrainRequest, DrainResult]{http.MethodPost, "/v1/drain"}
	PostUpgrade = Route[None, Process]{http.MethodPost, "/v1/upgrade"}
)
