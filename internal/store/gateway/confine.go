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

// confine rewrites a request so that it touches only the outside's keys and
// leases. etcd numbers leases from 1 up; those below 0 are kept for drover.
func confine(request proto.Message) error {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return confineRange(&r.Key, &r.RangeEnd)
	case *pb.DeleteRangeRequest:
		return confineRange(&r.Key, &r.RangeEnd)
	case *pb.PutRequest:
		if err := confineLease(r.Lease); err != nil {
			return err
		}
		return confineRange(&r.Key, new([]byte))
	case *pb.TxnRequest:
		return confineTxn(r)
	case *pb.WatchRequest:
		if create := r.GetCreateRequest(); create != nil {
			if len(create.Key) == 0 {
				create.Key = []byte{0} // as etcd reads it
			}
			return confineRange(&create.Key, &create.RangeEnd)
		}
	case *pb.LeaseGrantRequest:
		if r.ID < 0 {
			return refusal("negative lease IDs")
		}
	case *pb.LeaseRevokeRequest:
		return confineLease(r.ID)
	case *pb.LeaseKeepAliveRequest:
		return confineLease(r.ID)
	case *pb.LeaseTimeToLiveRequest:
		return confineLease(r.ID)
	case *pb.AlarmRequest:
		if r.Action != pb.AlarmRequest_GET {
			return refusal("alarms, except to list them")
		}
	}
	return nil
}

func confineTxn(txn *pb.TxnRequest) error {
	for _, compare := range txn.Compare {
		if err := confineRange(&compare.Key, &compare.RangeEnd); err != nil {
			return err
		}
	}
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		err := errors.ErrUnsupported
		switch r := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = confine(r.RequestRange)
		case *pb.RequestOp_RequestPut:
			err = confine(r.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			err = confine(r.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			err = confine(r.RequestTxn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func confineRange(key, end *[]byte) error {
	if len(*key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	*key = append([]byte(prefix), *key...)
	if bytes.Equal(*end, []byte{0}) { // every key from here on
		*end = []byte(prefixEnd)
	} else if len(*end) > 0 {
		*end = append([]byte(prefix), *end...)
	}
	return nil
}

func confineLease(id int64) error {
	if id < 0 {
		return rpctypes.ErrGRPCLeaseNotFound
	}
	return nil
}

// reveal rewrites a response into the outside's terms.
func (g *Gateway) reveal(response proto.Message) {
	switch r := response.(type) {
	case *pb.RangeResponse:
		strip(r.GetKvs()...)
	case *pb.RangeStreamResponse:
		g.reveal(r.RangeResponse)
	case *pb.PutResponse:
		strip(r.GetPrevKv())
	case *pb.DeleteRangeResponse:
		strip(r.GetPrevKvs()...)
	case *pb.TxnResponse:
		for _, op := range r.GetResponses() {
			g.reveal(op.GetResponseRange())
			g.reveal(op.GetResponsePut())
			g.reveal(op.GetResponseDeleteRange())
			g.reveal(op.GetResponseTxn())
		}
	case *pb.WatchResponse:
		for _, event := range r.Events {
			strip(event.Kv, event.PrevKv)
		}
	case *pb.LeaseTimeToLiveResponse:
		for i, key := range r.Keys {
			r.Keys[i] = bytes.TrimPrefix(key, []byte(prefix))
		}
	case *pb.LeaseLeasesResponse:
		r.Leases = slices.DeleteFunc(r.Leases, func(lease *pb.LeaseStatus) bool { return lease.ID < 0 })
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
