package config

// HTTP is the settings of a balancer in mode http that hold for all its routes.
type HTTP struct {
	Forwarded  Forwarded
	ErrorPages map[int]Page // by the status that they replace
	Retries    int
	AccessLog  bool // also in mode tcp
	// Literal has routes match as Kubernetes defines it for an Ingress: a path only as it
	// is spelled, and a wildcard for one label. Only their Hosts and Paths count.
	Literal bool
}

// Forwarded is what becomes of the X-Forwarded-* headers.
type Forwarded string

// The ways to treat X-Forwarded-* headers.
const (
	ForwardedReplace Forwarded = "replace"
	ForwardedAppend  Forwarded = "append"
	ForwardedOff     Forwarded = "off"
)

// Handling is what is done with an HTTP request.
type Handling struct {
	Redirect        *Redirect
	Respond         *Page
	Protocol        BackendProtocol
	Sticky          *Sticky
	RequestHeaders  HeaderEdits
	ResponseHeaders HeaderEdits
	// A route's RequestRules are its own, and follow those of its balancer, which run
	// before a route is chosen. Its ResponseRules end with those of its balancer.
	RequestRules, ResponseRules []Rule
	Reject                      bool     // close the connection; also in mode tcp
	HashBy                      Template // replaces the client's IP in balancing by source
	Compress                    *Compression
}

// BackendProtocol is the version of HTTP that backends are asked in.
type BackendProtocol string

// The protocols of backends.
const (
	BackendAuto  BackendProtocol = "auto" // HTTP/2 for gRPC, else HTTP/1.1
	BackendHTTP1 BackendProtocol = "http1"
	BackendHTTP2 BackendProtocol = "http2"
)

// Redirect sends a client elsewhere.
type Redirect struct {
	To        Template
	Status    int
	PlainOnly bool // requests over TLS are served as if there were no redirect
}

// Sticky keeps a client on one backend by a cookie.
type Sticky struct {
	Cookie     string
	Attributes string // as in Set-Cookie, each after "; "
	Prefix     bool   // the cookie is the backend's own, and gets a prefix on its way out
}

// Page is a response that drover makes itself.
type Page struct {
	Status  int
	Headers []Header // none that frames the body or steers the connection
	Body    []byte
}

// Header is one header line.
type Header struct {
	Name  string
	Value Template
}

// HeaderEdits change a message's headers: first Delete, then Add.
type HeaderEdits struct {
	Delete []string // in lower case; a final * stands for any ending
	Add    []Header
}

// Template is text with facts of a request in it.
type Template []TemplatePart

// TemplatePart is either fixed text or a variable.
type TemplatePart struct {
	Text     string
	Variable Variable
	Name     string // as in Fact
}

// Literal is a template with no variable.
func Literal(text string) Template { return Template{{Text: text}} }

// Variable is a fact of a request.
type Variable string

// The variables of templates.
const (
	VarClientIP      Variable = "client_ip"
	VarClientPort    Variable = "client_port"
	VarClientSubject Variable = "client_subject"
	VarServerIP      Variable = "server_ip"
	VarServerPort    Variable = "server_port"
	VarScheme        Variable = "scheme"
	VarHost          Variable = "host"
	VarHostname      Variable = "hostname"
	VarURI           Variable = "uri"
)
