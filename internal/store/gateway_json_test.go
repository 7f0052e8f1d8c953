package store_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"drover/internal/store/wire"
)

// jsonClient speaks etcd's JSON API over HTTP/1.1, as Patroni does.
type jsonClient struct {
	t     *testing.T
	http  *http.Client
	base  string
	agent string
}

func (n *node) jsonClient(t *testing.T, config *tls.Config) jsonClient {
	transport := &http.Transport{TLSClientConfig: config.Clone()}
	t.Cleanup(transport.CloseIdleConnections)
	return jsonClient{t: t, http: &http.Client{Transport: transport}, base: "https://" + n.address(17644) + "/v3"}
}

func (c jsonClient) post(path string, body []byte) *json.Decoder {
	request := must(http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.base+path, bytes.NewReader(body)))
	request.Header.Set("User-Agent", c.agent)
	response := must(c.http.Do(request)) //nolint:bodyclose // with the test
	c.t.Cleanup(func() { response.Body.Close() })
	return json.NewDecoder(response.Body)
}

func (c jsonClient) open(path string, request proto.Message) *json.Decoder {
	return c.post(path, must(protojson.Marshal(request)))
}

func decode[T any](t *testing.T, from *json.Decoder) (value T) {
	t.Helper()
	if err := from.Decode(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

func (c jsonClient) parse(text json.RawMessage, response proto.Message) {
	c.t.Helper()
	if err := protojson.Unmarshal(text, response); err != nil {
		c.t.Fatalf("%s: %v", text, err)
	}
}

func (c jsonClient) call(path string, request, response proto.Message) {
	c.t.Helper()
	c.parse(decode[json.RawMessage](c.t, c.open(path, request)), response)
}

func (c jsonClient) next(stream *json.Decoder, response proto.Message) {
	c.t.Helper()
	c.parse(decode[struct{ Result json.RawMessage }](c.t, stream).Result, response)
}

// jsonError has the fields that clients of etcd 3.5 read.
type jsonError struct {
	Error string
	Code  codes.Code
}

func TestJSONClientsWatchAndHoldLeasesInTheOutsideKeySpace(t *testing.T) {
	nodes := newNodes(t, 2, settings())
	must(nodes[0].Put(t.Context(), wire.Record{Key: "k", Value: []byte("1")}))
	c, everything := nodes[1].jsonClient(t, nodes[0].credentials(t, false)), []byte{0}

	var all pb.RangeResponse
	c.call("/kv/range", &pb.RangeRequest{Key: everything, RangeEnd: everything}, &all)
	if all.Count != 0 {
		t.Fatalf("a new client sees %v", all.Kvs)
	}
	var seen pb.WatchResponse
	watch := c.open("/watch", &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: everything, RangeEnd: everything},
	}})
	c.next(watch, &seen)
	var lease pb.LeaseGrantResponse
	c.call("/lease/grant", &pb.LeaseGrantRequest{TTL: 600}, &lease)
	c.call("/kv/put", &pb.PutRequest{Key: []byte("leader"), Lease: lease.ID}, &pb.PutResponse{})
	c.next(watch, &seen)
	if len(seen.Events) != 1 || string(seen.Events[0].Kv.Key) != "leader" {
		t.Errorf("the watch sees %v", &seen)
	}
	var renewed pb.LeaseKeepAliveResponse
	renewal := c.open("/lease/keepalive", &pb.LeaseKeepAliveRequest{ID: lease.ID})
	c.next(renewal, &renewed)
	if renewed.TTL != 600 || renewal.More() {
		t.Errorf("the renewal gives %v, or does not end", &renewed)
	}
	var members pb.MemberListResponse
	c.call("/cluster/member/list", &pb.MemberListRequest{}, &members)
	if len(members.Members) != 2 || !strings.HasSuffix(members.Members[0].ClientURLs[0], ":17644") {
		t.Errorf("the members are %v", &members)
	}

	for _, bad := range []struct {
		path, body string
		want       codes.Code
		says       string
	}{
		{"/kv/put", `{"key": "aw==", "lease": 7}`, codes.NotFound, "etcdserver: requested lease not found"},
		{"/kv/put", `{"key": `, codes.InvalidArgument, "unexpected EOF"},
		{"/kv/put", strings.Repeat(" ", 4<<20+1), codes.InvalidArgument, "at most 4 MiB"},
		{"/cluster/member/remove", `{"ID": 1}`, codes.PermissionDenied, "may not use"},
		{"/auth/enable", `{}`, codes.PermissionDenied, "may not use"},
	} {
		got := decode[jsonError](t, c.post(bad.path, []byte(bad.body)))
		if got.Code != bad.want || !strings.Contains(got.Error, bad.says) {
			t.Errorf("%s answers %+v, want %v and %q", bad.path, got, bad.want, bad.says)
		}
	}
	type streamError struct {
		Error struct {
			Code codes.Code `json:"grpc_code"`
		}
	}
	if got := decode[streamError](t, c.post("/maintenance/snapshot", nil)); got.Error.Code != codes.PermissionDenied {
		t.Errorf("a snapshot is answered with %+v", got)
	}

	nodes[0].credentials(t, true)
	if err := watch.Decode(new(json.RawMessage)); err == nil {
		t.Error("a watch outlasts its credentials")
	}
}

func TestAPrefixHoldsForJSON(t *testing.T) {
	n, secret := newNodes(t, 1, settings())[0], []byte("/registry/secrets/a")
	must(n.client(t, n.credentials(t, false)).Put(t.Context(), string(secret), "hidden"))
	c := n.jsonClient(t, n.credentials(t, false, "/patroni/"))

	c.call("/kv/put", &pb.PutRequest{Key: []byte("/patroni/leader")}, &pb.PutResponse{})
	read := &pb.RangeRequest{Key: secret}
	for path, request := range map[string]proto.Message{
		"/kv/range":       read,
		"/kv/deleterange": &pb.DeleteRangeRequest{Key: secret, PrevKv: true},
		"/kv/txn":         &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: read}}}},
		"/watch": &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
			CreateRequest: &pb.WatchCreateRequest{Key: secret, StartRevision: 1},
		}},
	} {
		if answer := decode[json.RawMessage](t, c.open(path, request)); !bytes.Contains(answer, []byte("permission denied")) {
			t.Errorf("%s answers %s", path, answer)
		}
	}
}

func TestAFormerPatroniPrimaryCannotWriteOverTheLock(t *testing.T) {
	n, lock := newNodes(t, 1, settings())[0], []byte("/patroni/db/leader")
	other := n.jsonClient(t, n.credentials(t, false, "/patroni/"))
	patroni := other
	patroni.agent = "Patroni/3.0.2 Python/3.11.2 Linux"
	expect := func(when string, c jsonClient, name string, want codes.Code, holder string) {
		t.Helper()
		var lease pb.LeaseGrantResponse
		c.call("/lease/grant", &pb.LeaseGrantRequest{TTL: 600}, &lease)
		got := decode[jsonError](t, c.open("/kv/put", &pb.PutRequest{Key: lock, Value: []byte(name), Lease: lease.ID}))
		var now pb.RangeResponse
		c.call("/kv/range", &pb.RangeRequest{Key: lock}, &now)
		stored := append(now.Kvs, &mvccpb.KeyValue{})[0]
		if got.Code != want || string(stored.Value) != holder || (stored.Lease == lease.ID) != (want == codes.OK) {
			t.Errorf("%s, %s is answered with %+v, and the lock is %v", when, name, got, stored)
		}
	}
	expect("at the first start", patroni, "n1", codes.OK, "n1")
	expect("beside the first primary", patroni, "n2", codes.FailedPrecondition, "n1")
	patroni.call("/kv/put", &pb.PutRequest{Key: []byte("/patroni/db/status")}, &pb.PutResponse{})
	expect("after its own restart", patroni, "n1", codes.OK, "n1")
	expect("as another program", other, "n2", codes.OK, "n2")
	expect("beside its successor", patroni, "n1", codes.FailedPrecondition, "n2")
	patroni.call("/kv/deleterange", &pb.DeleteRangeRequest{Key: lock}, &pb.DeleteRangeResponse{})
	expect("between two successors", patroni, "n1", codes.FailedPrecondition, "")
}

func TestTheGatewaysCertificateNamesItsBalancers(t *testing.T) {
	n := newNodes(t, 1, settings())[0]
	credentials := n.credentials(t, false)
	credentials.ServerName = "192.0.2.100"
	verifies := func(wire.Report) bool { return second(fetch(credentials, n.address(17644), "/version")) == nil }
	if verifies(n.Report()) {
		t.Fatal("it names an IP at which no balancer listens")
	}
	n.change(func(w *wire.Inputs) { w.GatewayFronts = []netip.Addr{netip.MustParseAddr("192.0.2.100")} })
	n.await(t, "a certificate for the balancer's IP", verifies)
}
