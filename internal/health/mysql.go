package health

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
)

// From the MySQL client/server protocol.
const (
	mysqlGreeting = 10
	mysqlOK       = 0x00
	mysqlError    = 0xff
	mysqlSwitch   = 0xfe // to another way of authenticating
	mysqlQuit     = 0x01

	mysqlCapabilities = 0x0200 | 0x8000 | 0x80000 // CLIENT_PROTOCOL_41, CLIENT_SECURE_CONNECTION, CLIENT_PLUGIN_AUTH
	mysqlUTF8         = 33
)

var errNotMySQL = errors.New("the answer is not MySQL's")

// logIn logs in and out. A server counts connections that end any sooner as
// errors, and in the end blocks the host that they come from.
func (p *probe) logIn(conn net.Conn) (Result, error) {
	greeting, err := readMySQL(conn)
	if err != nil {
		return Result{}, err
	}
	if greeting[0] != mysqlGreeting {
		return Result{}, errNotMySQL
	}
	switch admitted, err := answerMySQL(conn, p.check.User); {
	case err != nil:
		return Result{}, err
	case !admitted:
		return notReady("the server wants more of %s than an empty password", p.check.User), nil
	}
	return Result{State: Up}, nil
}

// answerMySQL follows the greeting with a login that has no password, and logs out.
func answerMySQL(conn net.Conn, user string) (admitted bool, err error) {
	login := binary.LittleEndian.AppendUint32(nil, mysqlCapabilities)
	login = binary.LittleEndian.AppendUint32(login, maxResponse)
	login = append(append(login, mysqlUTF8), make([]byte, 23)...)
	login = append(append(login, user...), 0, 0) // the name's end, and no password
	login = append(login, "mysql_native_password\x00"...)
	if err := writeMySQL(conn, 1, login); err != nil {
		return false, err
	}
	answer, err := readMySQL(conn)
	if err == nil && answer[0] == mysqlSwitch {
		if err := writeMySQL(conn, 3, nil); err != nil {
			return false, err
		}
		answer, err = readMySQL(conn)
	}
	if err != nil || answer[0] != mysqlOK {
		return false, err
	}
	_ = writeMySQL(conn, 0, []byte{mysqlQuit}) // the login has worked
	return true, nil
}

func writeMySQL(w io.Writer, sequence uint32, payload []byte) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint32(nil, sequence<<24|uint32(len(payload))), payload...))
	return err
}

// readMySQL returns a packet that is not empty, and an error packet as an error.
func readMySQL(r io.Reader) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(header[:]) & 0xffffff
	if size == 0 || size > maxResponse {
		return nil, errNotMySQL
	}
	packet := make([]byte, size)
	if _, err := io.ReadFull(r, packet); err != nil {
		return nil, err
	}
	if packet[0] != mysqlError {
		return packet, nil
	}
	message := packet[min(3, size):] // past the code
	if len(message) >= 6 && message[0] == '#' {
		message = message[6:] // and the SQL state
	}
	return nil, errors.New("the server says: " + string(message))
}
