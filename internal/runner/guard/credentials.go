package guard

import (
	"context"
	"maps"
	"path"
	"time"

	"drover/internal/api"
	"drover/internal/wakeup"
)

// credentialsValid is as for `drover store credentials`: a run may last for years.
const credentialsValid = 3650 * 24 * time.Hour

// withCredentials adds new credentials for the store to a Launch's files. It waits
// until the node gives them out.
func (l life) withCredentials(ctx context.Context, launch *Launch) (*Launch, error) {
	request := api.CredentialsRequest{Name: launch.Service, Valid: credentialsValid, Prefixes: launch.Workload.StorePrefixes}
	for {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		issued, err := api.Do(attempt, api.NewClient(launch.Folders.Root), api.PostCredentials, request)
		cancel()
		if err == nil {
			err = issued.Meet(request)
		}
		if err == nil {
			launch = new(*launch)
			folder := launch.Workload.StoreCredentials
			files := map[string][]byte{
				path.Join(folder, "ca.crt"): issued.CA, path.Join(folder, "client.crt"): issued.Cert, path.Join(folder, "client.key"): issued.Key,
			}
			maps.Copy(files, launch.Workload.Files)
			launch.Workload.Files = files
			return launch, nil
		}
		l.enter(Starting, "waiting for its credentials for the store: "+err.Error())
		if !wakeup.Sleep(ctx, time.Second) {
			return nil, ctx.Err()
		}
	}
}
