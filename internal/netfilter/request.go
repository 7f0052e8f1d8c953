package netfilter

import (
	"encoding/binary"
	"io"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// request builds a message for which the libraries have no call.
func request(kind netlink.HeaderType, flags netlink.HeaderFlags, family byte, fill func(*netlink.AttributeEncoder)) netlink.Message {
	attributes := netlink.NewAttributeEncoder()
	attributes.ByteOrder = binary.BigEndian
	fill(attributes)
	data, _ := attributes.Encode() // fails only for an attribute of over 64 KiB
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, 0, 0}, data...),
	}
}

// ask sends a request that has one answer, and returns its attributes.
func ask(kind netlink.HeaderType, family byte, fill func(*netlink.AttributeEncoder)) (*netlink.AttributeDecoder, error) {
	const headerSize = 4
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answers, err := conn.Execute(request(kind, 0, family, fill))
	if err != nil {
		return nil, err
	}
	if len(answers) == 0 || len(answers[0].Data) < headerSize {
		return nil, io.ErrUnexpectedEOF
	}
	attributes, err := netlink.NewAttributeDecoder(answers[0].Data[headerSize:])
	if err == nil {
		attributes.ByteOrder = binary.BigEndian
	}
	return attributes, err
}

// descend calls visit at the attribute that a path of types leads to.
func descend(d *netlink.AttributeDecoder, visit func(*netlink.AttributeDecoder), path ...uint16) {
	for d.Next() {
		switch {
		case d.Type() != path[0]:
		case len(path) == 1:
			visit(d)
		default:
			d.Nested(func(inner *netlink.AttributeDecoder) error {
				descend(inner, visit, path[1:]...)
				return nil
			})
		}
	}
}

// nest calls fill inside attributes of a path of types.
func nest(e *netlink.AttributeEncoder, fill func(*netlink.AttributeEncoder), path ...uint16) {
	if len(path) == 0 {
		fill(e)
		return
	}
	e.Nested(path[0], func(inner *netlink.AttributeEncoder) error {
		nest(inner, fill, path[1:]...)
		return nil
	})
}
