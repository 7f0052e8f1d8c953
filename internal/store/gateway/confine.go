package gateway

import (
	"bytes"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// Every outside key is stored under prefix; prefixEnd is the first key after them.
const (
	prefix    = "outside/"
	prefixEnd = "outside0"
)

// confine rewrites a request so that it touches only the keys and leases in its client's scope.
func (s *scope) confine(request proto.Message) error {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return s.confineRange(&r.Key, &r.RangeEnd)
	case *pb.DeleteRangeRequest:
		return s.confineRange(&r.Key, &r.RangeEnd)
	case *pb.PutRequest:
		if err := s.checkLease(r.Lease); err != nil {
			return err
		}
		return s.confineRange(&r.Key, new([]byte))
	case *pb.TxnRequest:
		return s.confineTxn(r)
	case *pb.WatchRequest:
		if create := r.GetCreateRequest(); create != nil {
			if len(create.Key) == 0 {
				create.Key = []byte{0} // as etcd reads it
			}
			s.divertWatch(create)
			return s.confineRange(&create.Key, &create.RangeEnd)
		}
	case *pb.LeaseGrantRequest:
		return s.nameLease(r)
	case *pb.LeaseRevokeRequest:
		return s.checkLease(r.ID)
	case *pb.LeaseKeepAliveRequest:
		s.divertKeepAlive(r)
	case *pb.LeaseTimeToLiveRequest:
		if r.ID < 0 { // of any other, reveal hides the keys that are not the client's
			return rpctypes.ErrGRPCLeaseNotFound
		}
	case *pb.AlarmRequest:
		if r.Action != pb.AlarmRequest_GET {
			return refusal("alarms, except to list them")
		}
	}
	return nil
}

func (s *scope) confineTxn(txn *pb.TxnRequest) error {
	for _, compare := range txn.Compare {
		if err := s.confineRange(&compare.Key, &compare.RangeEnd); err != nil {
			return err
		}
	}
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		err := errors.ErrUnsupported
		switch r := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = s.confine(r.RequestRange)
		case *pb.RequestOp_RequestPut:
			err = s.confine(r.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			err = s.confine(r.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			err = s.confine(r.RequestTxn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scope) confineRange(key, end *[]byte) error {
	if len(*key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	if err := s.checkRange(*key, *end); err != nil {
		return err
	}
	*key = append([]byte(prefix), *key...)
	if bytes.Equal(*end, []byte{0}) { // every key from here on
		*end = []byte(prefixEnd)
	} else if len(*end) > 0 {
		*end = append([]byte(prefix), *end...)
	}
	return nil
}

// reveal rewrites a response into the outside's terms.
func (g *Gateway) reveal(s *scope, response proto.Message) {
	switch r := response.(type) {
	case *pb.RangeResponse:
		strip(r.GetKvs()...)
	case *pb.RangeStreamResponse:
		g.reveal(s, r.RangeResponse)
	case *pb.PutResponse:
		strip(r.GetPrevKv())
	case *pb.DeleteRangeResponse:
		strip(r.GetPrevKvs()...)
	case *pb.TxnResponse:
		for _, op := range r.GetResponses() {
			g.reveal(s, op.GetResponseRange())
			g.reveal(s, op.GetResponsePut())
			g.reveal(s, op.GetResponseDeleteRange())
			g.reveal(s, op.GetResponseTxn())
		}
	case *pb.WatchResponse:
		s.explainWatch(r)
		for _, event := range r.Events {
			strip(event.Kv, event.PrevKv)
		}
	case *pb.LeaseKeepAliveResponse:
		s.explainKeepAlive(r)
	case *pb.LeaseTimeToLiveResponse:
		for i, key := range r.Keys {
			r.Keys[i] = bytes.TrimPrefix(key, []byte(prefix))
		}
		r.Keys = slices.DeleteFunc(r.Keys, func(key []byte) bool { return !s.prefixes.Cover(key) })
	case *pb.LeaseLeasesResponse:
		r.Leases = slices.DeleteFunc(r.Leases, func(lease *pb.LeaseStatus) bool { return !s.ownsLease(lease.ID) })
	case *pb.MemberListResponse:
		for _, member := range r.Members {
			url := g.Endpoint(member.PeerURLs[0])
			member.PeerURLs, member.ClientURLs = nil, nil
			if url != "" {
				member.ClientURLs = []string{url}
			}
		}
	}
}

func strip(kvs ...*mvccpb.KeyValue) {
	for _, kv := range kvs {
		if kv != nil {
			kv.Key = bytes.TrimPrefix(kv.Key, []byte(prefix))
		}
	}
}
