package seal

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
)

// A sealed stream is an age file (age-encryption.org/v1). Its header has one
// stanza for each key that opens it: the key's ID, and the file key in a Box.
const (
	streamMagic = "age-encryption.org/v1\n-> " + stanzaType + " "
	stanzaType  = "drover"
)

// ErrDamaged means that a stream is not as it was sealed.
var ErrDamaged = errors.New("it is damaged or cut short")

// Stream seals what write writes, so that any one of the keys opens it. If
// write fails, the stream lacks its end, and Open reports that as damage.
func Stream(w io.Writer, keys []Key, write func(io.Writer) error) error {
	// The header waits in the buffer, so an early failure writes nothing.
	buffered := bufio.NewWriter(w)
	sealed, err := age.Encrypt(buffered, streamKeys(keys))
	if err != nil {
		return err
	}
	if err := write(sealed); err != nil {
		return err
	}
	if err := sealed.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// IsStream reports whether r begins as a sealed stream does. It consumes nothing.
func IsStream(r *bufio.Reader) bool {
	head, _ := r.Peek(len(streamMagic)) // a shorter one differs
	return string(head) == streamMagic
}

// Open reads a sealed stream. The reader returns only authentic bytes, but they
// are the whole stream only once it has returned io.EOF.
func Open(r io.Reader, keys []Key) (io.Reader, error) {
	plain, err := age.Decrypt(r, streamKeys(keys))
	if errors.Is(err, age.ErrIncorrectIdentity) {
		return nil, ErrNoKey
	} else if err != nil {
		return nil, damaged(err)
	}
	return opened{plain}, nil
}

type opened struct{ plain io.Reader }

func (o opened) Read(p []byte) (int, error) {
	n, err := o.plain.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // only io.EOF itself is the end
		err = damaged(err)
	}
	return n, err
}

// damaged does not wrap the cause, which may itself wrap io.EOF.
func damaged(cause error) error { return fmt.Errorf("%w (%s)", ErrDamaged, cause.Error()) }

// streamKeys is an age.Recipient and an age.Identity.
type streamKeys []Key

func (keys streamKeys) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	if len(keys) == 0 {
		return nil, errors.New("there is no key")
	}
	var stanzas []*age.Stanza
	for _, key := range keys {
		box := key.Seal(fileKey)
		stanzas = append(stanzas, &age.Stanza{Type: stanzaType, Args: []string{box.Key}, Body: box.Data})
	}
	return stanzas, nil
}

func (keys streamKeys) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for _, stanza := range stanzas {
		if stanza.Type != stanzaType || len(stanza.Args) != 1 {
			continue
		}
		fileKey, err := Box{Key: stanza.Args[0], Data: stanza.Body}.Open(keys)
		if !errors.Is(err, ErrNoKey) {
			return fileKey, err
		}
	}
	return nil, age.ErrIncorrectIdentity
}
