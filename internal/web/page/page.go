// Package page is the dashboard's files: plain HTML, CSS and JavaScript modules,
// served as they are. They hold no data, so they need no login.
package page

import (
	"embed"
	"net/http"
	"path"
)

//go:embed files
var files embed.FS

// Add serves the page at / and its files under /files/.
func Add(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, "index.html") })
	mux.HandleFunc("GET /files/{name}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("name")) })
}

func serve(w http.ResponseWriter, r *http.Request, name string) {
	data, err := files.ReadFile("files/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The machine's own table of types may be missing or wrong.
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	w.Header().Set("Content-Type", types[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(data) // the browser has gone
}
