package revisions

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/notice"
)

// rescuedSecret is where a node puts the secret in use when its file has lost it.
const rescuedSecret = "secret.in-use"

// rekey takes the next step of a rotation. The caller holds changing.
func (r *Revisions) rekey(ctx context.Context) error {
	o := r.Origin()
	secrets, err := config.ReadSecrets(o.secretFile)
	if err != nil {
		return err
	}
	rescued := filepath.Join(r.opts.DataDir, rescuedSecret)
	has := func(secrets [][]byte, secret []byte) bool {
		return slices.ContainsFunc(secrets, func(other []byte) bool { return bytes.Equal(other, secret) })
	}
	// One careless step would cut this node off from all the others.
	if !has(o.Secrets, secrets[0]) || !has(secrets, o.Secrets[0]) {
		if o.locked && opensCache(r.opts.DataDir, o.secretFile) {
			return errors.New("it holds the secret of this node's saved config again; restart this node to use it")
		}
		return o.refuseSecret(rescued)
	}
	if !o.locked {
		os.Remove(rescued)
	}
	if sameSecrets(secrets, o.Secrets) {
		return nil
	}
	if err := r.opts.Host.Rekey(ctx, secrets); err != nil {
		return err
	}
	r.remember(func(o *Origin) { o.Secrets = secrets })
	r.update(func() { r.unchecked = true }) // the revision may have become readable
	step := "accepts a second secret"
	if len(secrets) == 1 {
		step = "accepts one secret only"
	} else if !bytes.Equal(secrets[0], o.Secrets[0]) {
		step = "has switched secrets, and still accepts the former"
	}
	r.opts.Event(notice.SecretChanged, "", "this node "+step)
	return nil
}

// refuseSecret saves the secret in use, of which this process may have the last copy.
func (o Origin) refuseSecret(rescued string) error {
	const refusal = "the secret has been replaced at one stroke, and the former stays in use, since all that is stored is sealed under it"
	err := disk.Replace(rescued, func(w io.Writer) error {
		_, err := w.Write(o.Secrets[0])
		return err
	})
	if err != nil {
		return fmt.Errorf("%s; put it back from another node before this one stops (it cannot be saved here: %w)", refusal, err)
	}
	file, second := config.ShellWord(o.secretFile), config.ShellWord(o.secretFile+config.SecondSecretSuffix)
	return fmt.Errorf("%s; to begin a rotation, run `mv %s %s && cp %s %[2]s` and reload, on each node that says this",
		refusal, file, second, config.ShellWord(rescued))
}

// SecretFile is where this node reads the secret, which may not be where the revision says.
func (r *Revisions) SecretFile() string { return r.now().origin.secretFile }
