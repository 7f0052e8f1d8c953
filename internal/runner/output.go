package runner

import (
	"drover/internal/api"
	"drover/internal/runner/logs"
)

// Logs returns the next lines of a service's replicas on this node, ended ones
// included. A cursor's name starts with the node's, so one request suits all nodes.
func Logs(dataDir, node string, request api.LogRequest) api.Logs {
	answer := api.Logs{Cursors: map[string]int64{}}
	for key, dir := range allLogs(dataDir) {
		if key.Service != request.Service || request.Index != nil && key.Index != *request.Index {
			continue
		}
		name := node + "/" + key.folder()
		offset, known := request.Cursors[name]
		if _, asked := request.Cursors[node]; !known && !asked && request.Tail != nil {
			offset = logs.Tail(dir, *request.Tail)
		}
		if !known && !request.Since.IsZero() {
			offset = max(offset, logs.Since(dir, request.Since))
		}
		lines, next, more := logs.Read(dir, offset)
		answer.Cursors[name], answer.More = next, answer.More || more
		for _, line := range lines {
			answer.Lines = append(answer.Lines, api.LogLine{
				Time: line.Time, Node: node, Service: key.Service, Index: key.Index, Stream: line.Stream, Text: line.Text,
			})
		}
	}
	answer.Cursors[node] = 0 // from now on, a new replica is read from its start
	return answer
}
